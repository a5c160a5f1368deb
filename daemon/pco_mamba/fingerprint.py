"""Tells pianos apart by the levels of each key's partials, which differ from string to string and survive a room."""

import numpy as np

from nexttake.daemon.audio.arrays import Floats, Ints, excerpt
from nexttake.daemon.audio.notes import KEYS, LOWEST_KEY, Notes, notes_of
from nexttake.daemon.pco_mamba.networks.performer import RATE
from nexttake.daemon.pco_mamba.voices import Piano, dry

PARTIALS, SIZE, HIGHEST = np.arange(1, 11), 8192, 6000  # hertz: what even a 16 kHz recording holds
VELOCITIES = np.array([40, 65, 90])
MOST_NOTES = 150
WINDOW = np.hanning(SIZE).astype(np.float32)


def _hertz(pitch: Ints, cents: float = 0) -> Floats:
    return np.asarray(440 * 2 ** ((pitch[:, None] - 69 + cents / 100) / 12) * PARTIALS)


def _levels(audio: Floats, pitch: Ints, cents: float) -> Floats:
    """notes x SIZE samples -> notes x partials, in nepers. A stiff string's partials lie a little sharp."""
    spectrum = np.abs(np.fft.rfft(audio * WINDOW))
    around = _hertz(pitch, cents)[..., None] * (1 + np.linspace(-0.004, 0.002 * PARTIALS + 0.004, 9).T)
    bins = np.rint(around * SIZE / RATE).astype(int).clip(max=SIZE // 2)
    peaks = spectrum[np.arange(len(audio))[:, None, None], bins].max(2)
    return np.asarray(np.log(peaks + 0.02 * peaks.max(1, keepdims=True) + 1e-9))  # below that, other notes cover it


def of_piano(piano: Piano) -> Floats:
    """velocity, key, partial."""
    pitches = np.arange(KEYS) + LOWEST_KEY

    def sounds(velocity: int) -> Floats:
        return np.stack([dry(piano, notes_of(0, 1, pitch, velocity), 0, 0, SIZE) for pitch in pitches])

    return np.stack([_levels(sounds(velocity), pitches, 0) for velocity in VELOCITIES])


def nearest(mono: Floats, notes: Notes, cents: float, prints: list[Floats]) -> int:
    """Which of the pianos' prints best explains these notes, whatever their loudness and the recording's tone."""
    notes = notes[notes["onset"] >= 0][-MOST_NOTES:]
    if not len(notes):
        return 0
    starts = np.rint(notes["onset"] * RATE).astype(int)
    heard = _levels(np.stack([excerpt(mono, start, start + SIZE) for start in starts.tolist()]), notes["pitch"], cents)
    hertz, touch = _hertz(notes["pitch"]), np.abs(notes["velocity"][:, None] - VELOCITIES).argmin(1)
    usable, octave = hertz < HIGHEST, np.log2(hertz / 20).astype(int)
    errors = []
    for levels in prints:
        error = (heard - levels[touch, notes["pitch"] - LOWEST_KEY]) * usable
        for _ in range(3):
            error -= (error.sum(1) / usable.sum(1))[:, None] * usable
            tone = np.bincount(octave.ravel(), error.ravel()) / np.bincount(octave.ravel(), usable.ravel()).clip(min=1)
            error -= tone[octave] * usable
        errors.append(np.abs(error).sum())
    return int(np.argmin(errors))
