"""The retrieved prior: notes played on a sampled piano, at the performer's rate."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import soundfile
from numpy.typing import NDArray

from nexttake.daemon.audio.arrays import Floats, Ints, rise
from nexttake.daemon.audio.notes import Notes
from nexttake.daemon.kernels.lanes import kernel
from nexttake.daemon.pco_mamba.networks.performer import RATE

SAMPLE_SECONDS = 6
GUARD = 4  # zeros around each sample, for the interpolation to read
DAMPED = 9  # time constants after which a released string is silent (-78 dB)
UNDAMPED_ABOVE = 89  # the top keys have no dampers
CHUNK = 2048

# A sounding string. `onset` and `release` are samples; `speed` is steps through the recording for each of them.
VOICE = np.dtype(
    [(name, "i8") for name in ("pitch", "onset", "release", "first", "size")]
    + [(name, "f8") for name in ("speed", "gain", "damping")]
)
Voices = NDArray[np.void]
NO_VOICES: Voices = np.zeros(0, VOICE)


class Piano(NamedTuple):
    audio: NDArray[np.int16]  # all the samples, end to end
    first: Ints  # by sample: where it starts in `audio`
    size: Ints
    pitch: Ints
    velocity: Ints
    gain: Floats  # evens out their loudness

    @classmethod
    def decoded(cls, files: list[Path]) -> "Piano":
        """From mono files at the performer's rate, each named PITCH_VELOCITY."""
        pitch, velocity = np.array([path.stem.split("_") for path in files], np.int64).T
        return cls.of(
            (soundfile.read(path, SAMPLE_SECONDS * RATE, dtype="float32")[0] for path in files), pitch, velocity
        )

    @classmethod
    def of(cls, recordings: Iterable[Floats], pitch: Ints, velocity: Ints) -> "Piano":
        sounds, gains = [], []
        for sound, key in zip(recordings, pitch, strict=True):
            sound[-CHUNK:] *= rise(CHUNK)[::-1]
            sound *= np.iinfo(np.int16).max / np.abs(sound).max()
            gains.append(10 ** (-max(key - 72, 0) / 100) / sound[: RATE // 5].std())
            sounds.append(np.pad(np.rint(sound).astype(np.int16), GUARD))
        sizes = np.array([len(sound) for sound in sounds])
        return cls(
            np.concatenate(sounds), sizes.cumsum() - sizes + GUARD, sizes - 2 * GUARD, pitch, velocity, np.array(gains)
        )


def strike(piano: Piano, voices: Voices, notes: Notes, cents: float) -> Voices:
    """Add a voice for each note: the piano's nearest sample in pitch, then in velocity. A key has one string."""
    pitch, velocity = notes["pitch"], notes["velocity"]
    sample = (np.abs(pitch[:, None] - piano.pitch) * 200 + np.abs(velocity[:, None] - piano.velocity)).argmin(1)
    new = np.zeros(len(notes), VOICE)
    new["pitch"], new["first"], new["size"] = pitch, piano.first[sample], piano.size[sample]
    new["onset"] = np.rint(notes["onset"] * RATE)
    new["release"] = new["onset"] + np.rint(notes["length"].clip(max=2 * SAMPLE_SECONDS) * RATE)
    new["speed"] = 2 ** ((pitch - piano.pitch[sample] + cents / 100) / 12)
    new["gain"] = piano.gain[sample] * (velocity / 80) ** 1.8
    new["damping"] = 0.045 * RATE * 2 ** ((60 - pitch) / 40) * np.where(pitch > UNDAMPED_ABOVE, 6, 1)
    voices = np.concatenate([voices, new])
    order = np.argsort(voices["pitch"], kind="stable")
    again = np.diff(voices["pitch"][order]) == 0
    earlier, later = order[:-1][again], order[1:][again]
    voices["release"][earlier] = np.minimum(voices["release"][earlier], voices["onset"][later])
    return voices


def ends(voices: Voices) -> Ints:
    silent = np.minimum(
        voices["release"] + DAMPED * voices["damping"], voices["onset"] + voices["size"] / voices["speed"]
    )
    return np.asarray(silent, np.int64)


@kernel()
def _add_voice(out: Floats, recording: NDArray[np.int16], position: float, speed: float, gains: Floats) -> None:
    """Catmull-Rom interpolation. `recording` starts one sample early."""
    for i in range(len(out)):
        at = position + i * speed
        whole = np.uint32(at)
        t = np.float32(at - whole)
        a, b = np.float32(recording[whole]), np.float32(recording[whole + np.uint32(1)])
        c, d = np.float32(recording[whole + np.uint32(2)]), np.float32(recording[whole + np.uint32(3)])
        cubic = (b - c) * np.float32(3) + d - a
        curve = c - a + t * (a - b + c - b - cubic + t * cubic)
        out[i] += gains[i] * (b + np.float32(0.5) * t * curve)


Strings = tuple[NDArray[np.int16], Ints, Ints, Ints, Ints, Floats, Floats, Floats]
STRINGS = "Tuple((i2[::1], i8[:], i8[:], i8[:], i8[:], f8[:], f8[:], f8[:]))"


@kernel(f"void(f4[::1], {STRINGS}, i8)")
def _mix(out: Floats, strings: Strings, start: int) -> None:
    audio, onset, release, end, first, speed, gain, damping = strings
    gains = np.empty(len(out), np.float32)
    out.fill(0)
    for v in range(len(onset)):
        begin, stop = max(start, onset[v]), min(start + len(out), end[v])
        if begin >= stop:
            continue
        held = min(max(release[v] - begin, 0), stop - begin)
        gains[:held].fill(gain[v])
        level, decay = gain[v] * np.exp((release[v] - begin - held) / damping[v]), np.exp(-1 / damping[v])
        for i in range(held, stop - begin):
            gains[i] = level
            level *= decay
        position = (begin - onset[v]) * speed[v]
        _add_voice(out[begin - start : stop - start], audio[first[v] - 1 :], position, speed[v], gains)


@kernel(f"void(f4[::1], {STRINGS}, i8)", parallel=True)
def _mix_chunks(out: Floats, strings: Strings, start: int) -> None:
    for chunk in numba.prange((len(out) + CHUNK - 1) // CHUNK):
        _mix(out[chunk * CHUNK : (chunk + 1) * CHUNK], strings, start + chunk * CHUNK)


def play(piano: Piano, voices: Voices, start: int, count: int) -> tuple[Floats, Voices]:
    """`count` samples from sample `start`, and the voices that sound on after them."""
    end, out = ends(voices), np.empty(count, np.float32)
    times = voices["onset"], voices["release"], end
    strings = piano.audio, *times, voices["first"], voices["speed"], voices["gain"], voices["damping"]
    # Not all of numba's thread pools can be entered twice at once, as a live block would, or after a fork.
    (_mix if count <= CHUNK or numba.get_num_threads() == 1 else _mix_chunks)(out, strings, start)
    return out, voices[end > start + count]


def dry(piano: Piano, notes: Notes, cents: float, start: int, count: int) -> Floats:
    """Likewise, of these notes alone."""
    return play(piano, strike(piano, NO_VOICES, notes, cents), start, count)[0]
