"""Endless labelled piano recordings: performances played on sampled and modelled pianos, in random rooms."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import scipy.fft
from numpy.random import Generator
from torch import randint

from nexttake.daemon.audio.arrays import Floats, excerpt, rms
from nexttake.daemon.audio.notes import KEYS, LOWEST_KEY, Notes, notes_of
from nexttake.daemon.audio.region import open_region
from nexttake.daemon.audio.resample import resample
from nexttake.daemon.pco_mamba import room, shelf, voices
from nexttake.daemon.pco_mamba.networks.performer import RATE
from nexttake.daemon.pco_mamba.voices import SAMPLE_SECONDS, Piano
from nexttake.daemon.research.training.corpus import Piece

LEAD_IN = 3.0  # seconds of earlier notes that still ring into a clip


def dice() -> Generator:
    """Seeded from torch, so that one seed decides a step."""
    return np.random.default_rng(int(randint(2**62, ())))


def decibels(level: Floats | float) -> Floats:
    return np.asarray(10 ** (level / 20), np.float32)


def _filtered(audio: Floats, gains: Floats) -> Floats:
    return np.asarray(scipy.fft.irfft(scipy.fft.rfft(audio) * gains.astype(np.float32), len(audio)))


def _noise(random: Generator, size: int) -> Floats:
    return random.standard_normal(size, np.float32)


def passage(random: Generator, piece: Piece, seconds: float) -> tuple[Notes, float]:
    """The notes that sound in a random stretch, timed from its start, and where in the piece that is."""
    onsets = piece.notes["onset"]
    start = random.uniform(onsets[0], max(onsets[-1] - seconds, onsets[0]))
    notes = piece.notes[slice(*onsets.searchsorted([start - 4 * LEAD_IN, start + seconds]))].copy()
    notes["onset"] -= start
    return notes[notes["onset"] + notes["length"] > -0.5], start


def varied_passage(random: Generator, piece: Piece, seconds: float) -> Notes:
    stretch = np.exp(random.uniform(-0.15, 0.3))
    notes, _ = passage(random, piece, seconds / stretch)
    onset = (notes["onset"] + random.uniform(-0.005, 0.005, len(notes))) * stretch
    length = notes["length"] * stretch * (random.uniform(0.3, 1) if random.random() < 0.15 else 1)
    pitch = notes["pitch"] + (random.integers(-5, 6) if random.random() < 0.85 else random.integers(-18, 19))
    velocity = (notes["velocity"] + random.integers(-10, 15)).clip(5, 127)
    kept = (pitch >= LOWEST_KEY) & (pitch < LOWEST_KEY + KEYS) & (onset > -LEAD_IN)
    if random.random() < 0.1:
        kept &= random.random(len(kept)) < random.uniform(0.1, 0.7)
    return notes_of(onset[kept], length[kept].clip(0.03, 8), pitch[kept], velocity[kept])


def recorded(path: Path, start: float, size: int, rate: int) -> Floats:
    """Mono, at unit level."""
    with open_region(path, start, start + size / rate, lambda: None, may_end_early=True) as region:
        audio = excerpt(resample(region[:].mean(1), region.rate, rate), 0, size)
    return audio / np.float32(rms(audio) + 1e-6)


def modelled_piano(random: Generator) -> Piano:
    """Stiff strings with two decays, beating unisons and a knock."""
    time, order = np.arange(SAMPLE_SECONDS * RATE, dtype=np.float32) / RATE, np.arange(1.0, 61)
    stiff, corner, damped = np.exp(random.uniform([-0.7, 5.8, -0.5], [0.7, 7.0, 0.5]))
    slope, lowest, strike = random.uniform([0.9, 50, 7], [1.7, 140, 9.5])
    attack, dull, dying, knocking = random.uniform([0.0005, 200, 12, -38], [0.004, 700, 40, -24]).tolist()
    sounds, zones = [], [(pitch, velocity) for pitch in range(22, 109, 5) for velocity in (30, 70, 110)]
    for pitch, velocity in zones:
        stiffness = stiff * (np.exp(-0.06 * pitch - 7.3) + np.exp(0.087 * pitch - 13.3))
        hertz = 440 * 2 ** ((pitch - 69) / 12) * order * np.sqrt(1 + stiffness * (order**2 - 1))
        bright = corner * 2 ** ((velocity - 70) / 55 + (pitch - 60) / 40)
        level = (1 + (hertz / bright) ** 2) ** -slope / (1 + (lowest / hertz) ** 3)
        level *= (0.1 + np.abs(np.sin(order * np.pi / strike))) * decibels(4 * random.normal(size=60))
        fade = damped * (0.25 + hertz / 1300 + 2 ** ((pitch - 84) / 9)) * np.exp(0.3 * random.normal(size=60))
        sound = np.zeros_like(time)
        for frequency, gain, rate in np.stack([hertz, level, fade], 1)[hertz < 16_000].tolist():
            audible = time[: round(RATE * 14 / rate)]
            phase = 2 * np.pi * frequency * audible + random.uniform(0, 6.3)
            after = random.uniform(0.1, 0.5) * np.exp(-0.7 * rate * audible) * np.sin(phase * random.normal(1, 0.0006))
            sound[: len(audible)] += gain * (np.exp(-3 * rate * audible) * np.sin(phase) + after)
        sound *= -np.expm1(-time / attack) / np.abs(sound).max()
        knock = _filtered(_noise(random, RATE), 1 / (1 + (np.fft.rfftfreq(RATE, 1 / RATE) / dull) ** 2))
        sound[:RATE] += knock / knock.std() * np.exp(-time[:RATE] * dying) * decibels(knocking + (pitch - 60) / 4)
        sounds.append(sound)
    return Piano.of(sounds, *np.array(zones).T)


def played(random: Generator, piano: Piano, notes: Notes, size: int) -> Floats:
    """A dry recording at the performer's rate, the piano voiced and tuned at random."""
    key, count = notes["pitch"], len(notes)

    def by_key(spread: float) -> Floats:
        return np.asarray(random.normal(0, random.uniform(0, spread), 128)[key])

    borrowed = notes.copy()  # each key plays a neighbour's sample, or another layer's
    borrowed["pitch"] = np.rint(key + random.normal(0, 1.5) + by_key(2)).clip(1, 127)
    borrowed["velocity"] = (notes["velocity"] + random.normal(0, 10) + by_key(10)).clip(1, 127)
    strings = voices.strike(piano, voices.NO_VOICES, borrowed, 0)
    strings["release"] = voices.strike(piano, voices.NO_VOICES, notes, 0)["release"]
    cents = random.normal(0, 9) + by_key(6) + random.uniform(-8, 15) * ((key - 64) / 44) ** 3
    strings["speed"] *= 2 ** ((key - borrowed["pitch"] + cents / 100) / 12)
    strings["gain"] *= (notes["velocity"] / 80) ** random.uniform(1.3, 2.4) / (borrowed["velocity"] / 80) ** 1.8
    strings["gain"] *= decibels(by_key(2.5) + random.normal(size=count))
    undamped = np.where(key > voices.UNDAMPED_ABOVE, random.uniform(1, 12), 1)
    strings["damping"] = RATE * np.exp(random.uniform(-4, -2.2)) * 2 ** ((60 - key) / 40) * undamped
    # A share of each note dies away at once, as on a piano with less sustain.
    brief, share = strings.copy(), (max(random.uniform(-0.5, 0.6), 0) + np.abs(by_key(0.2))).clip(max=0.8)
    brief["release"], brief["damping"] = brief["onset"], RATE * (notes["length"] / 3).clip(0.02, 0.5)
    if random.random() < 0.3:  # or it is a unison's other string, and beats: such a swell is no new note
        brief, share = strings.copy(), share / 2 + 0.1
        brief["speed"] *= 2 ** (by_key(5) / 1200)
    brief["gain"], strings["gain"] = strings["gain"] * share, strings["gain"] * (1 - share)
    return voices.play(piano, np.concatenate([strings, brief]), 0, size)[0]


def random_room(random: Generator) -> Floats:
    return random.uniform(*room.LIMITS)


def in_room(random: Generator, dry: Floats, place: Floats) -> Floats:
    shape = int(random.integers(2**31)), random.uniform(0.002, 0.025), random.uniform(1000, 5000)
    return room.convolve(dry, room.response(place, dry, *shape))[: len(dry)]


def smeared(random: Generator, audio: Floats, rate: int) -> Floats:
    """By a soundboard, a lid or near walls, which give each partial a level of its own and blur the attack."""
    if random.random() < 0.4:
        return audio
    age = np.arange(rate // 8) / rate
    echoes = _noise(random, len(age)) * (random.random(len(age)) < np.exp(random.uniform(-5, 0)))
    echoes *= np.exp(-age / np.exp(random.uniform(-5.8, -3.5)))
    echoes *= decibels(random.uniform(-12, 6)) / (np.linalg.norm(echoes) + 1e-9)
    echoes[0] = 1
    return room.convolve(audio, echoes)[: len(audio)]


def with_action(random: Generator, audio: Floats, notes: Notes, rate: int) -> Floats:
    """The knocks of the keys and dampers, as they go down and come back."""
    if random.random() < 0.5:
        return audio
    times = np.concatenate([notes["onset"] + random.uniform(-0.01, 0.01), notes["onset"] + notes["length"]])
    forces = np.concatenate([notes["velocity"] / 80 * random.random(), random.random(len(notes)) ** 2])
    knocks, at = np.zeros_like(audio), np.rint(times * rate).astype(int)
    np.add.at(knocks, at.clip(0, len(audio) - 1), forces * ((at >= 0) & (at < len(audio))))
    dull = 1 / (1 + (np.fft.rfftfreq(rate // 4, 1 / rate) / np.exp(random.uniform(4.5, 7.5))) ** 2)
    knock = _filtered(_noise(random, rate // 4), dull) * np.exp(-np.arange(rate // 4) / rate * random.uniform(20, 90))
    knock *= rms(audio) / (rms(knock[: rate // 40]) + 1e-9) * decibels(random.uniform(-35, -10))
    return audio + room.convolve(knocks, knock)[: len(audio)]


def through_microphone(random: Generator, audio: Floats, rate: int, thump: float = 1.0) -> Floats:
    """Colour, band limits, hiss, thumps, level and a little overload."""
    size, audio = len(audio), excerpt(audio, 0, scipy.fft.next_fast_len(len(audio), real=True))
    hertz = np.fft.rfftfreq(len(audio), 1 / rate) + 1
    octave = np.log2(hertz / 30) / 9

    def curve(knots: int, spread: float) -> Floats:
        return np.interp(octave, np.linspace(0, 1, knots), random.normal(0, spread, knots))

    def noise(shape: Floats) -> Floats:
        sound = _filtered(_noise(random, len(audio)), shape)
        return np.asarray(sound / sound.std())

    low_cut, high_cut = np.exp(random.uniform([2.5, 8.0], [5.2, 10.8]))
    colour = decibels(curve(7, random.uniform(0, 6)) + curve(60, random.uniform(0, 3)))
    audio = _filtered(audio, colour / (1 + (low_cut / hertz) ** 2) / (1 + (hertz / high_cut) ** 6))
    audio = audio / (audio.std() + np.float32(1e-3))
    audio += noise(decibels(curve(12, 4)) / (hertz + 20) ** random.uniform(0.2, 1.1)) * decibels(
        random.uniform(-70, -20)
    )
    if thump:
        age = np.arange(len(audio)) / rate - random.uniform(0, 2 * size / rate, (4, 1))
        thumps = ((age > 0) * np.exp(-np.abs(age) * random.uniform(10, 60, (4, 1)))).sum(0)
        audio += (
            thumps * noise(1 / (1 + (hertz / np.exp(random.uniform(4, 8))) ** 2)) * decibels(random.uniform(-30, -3))
        )
    drive = random.uniform(0.05, 0.3) if random.random() < 0.1 else 0.001
    return np.asarray(np.tanh(audio[:size] * drive) / drive * decibels(random.uniform(-42, -14)), np.float32)


class Studio:
    def __init__(self, libraries: list[Path], modelled: int) -> None:
        self.sampled = len(libraries)
        with ThreadPoolExecutor() as pool:
            sampled = pool.map(Piano.decoded, map(shelf.samples, libraries))
            self.pianos = [*sampled, *pool.map(modelled_piano, np.random.default_rng(0).spawn(modelled))]

    def pick(self, random: Generator) -> int:
        return int(random.integers(self.sampled if random.random() < 0.7 else len(self.pianos)))
