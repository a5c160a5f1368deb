"""How far a continuation's notes are from its prompt's manner, and whether they are new music."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nexttake.daemon.audio.arrays import Floats, Ints
from nexttake.daemon.audio.notes import Notes

FIGURE_SECONDS, CHORD = 8, 0.035
QUOTE, LONGEST_LOOP = 6, 16  # notes


class Distance(NamedTuple):
    density: float  # octaves of notes a second
    loudness: float  # MIDI velocity
    key: float  # 1 - correlation of the pitch-class counts
    register: float  # semitones between the mean pitches
    texture: float  # octaves of notes a chord
    pulse: float  # 1 - correlation of how often each time lies between two onsets


def _onsets(notes: Notes) -> Floats:
    """One for each chord."""
    return np.asarray(notes["onset"][np.diff(notes["onset"], prepend=-np.inf) > CHORD])


def _pulse(notes: Notes) -> Floats:
    onsets = _onsets(notes)
    counts = np.histogram(onsets[:, None] - onsets, np.arange(0.06, 2, 0.01))[0]
    return np.convolve(counts, np.hanning(7), "valid") - np.convolve(counts, np.hanning(41) * 3 / 20, "same")[3:-3]


def _unlikeness(before: Floats | Ints, after: Floats | Ints) -> float:
    return 1 - float(np.corrcoef(before, after)[0, 1]) if before.std() and after.std() else 1.0


def distance(prompt: Notes, prompt_seconds: float, take: Notes, take_seconds: float) -> Distance:
    before, after = [np.bincount(notes["pitch"] % 12, minlength=12) for notes in (prompt, take)]
    return Distance(
        abs(float(np.log2(len(take) / take_seconds * prompt_seconds / len(prompt)))),
        abs(float(take["velocity"].mean() - prompt["velocity"].mean())),
        _unlikeness(before, after),
        abs(float(take["pitch"].mean() - prompt["pitch"].mean())),
        abs(float(np.log2(len(take) / len(_onsets(take)) * len(_onsets(prompt)) / len(prompt)))),
        _unlikeness(_pulse(prompt), _pulse(take)),
    )


def longest_repeat(earlier: Notes, take: Notes) -> int:
    """The longest run of the take's pitches that occurred before, in `earlier` or in the take itself."""
    pitches = np.concatenate([earlier["pitch"], take["pitch"]])
    runs, longest = np.zeros(len(pitches), int), 0
    for i in range(len(earlier), len(pitches)):
        runs[:i] = (runs[:i] + 1) * (pitches[:i][::-1] == pitches[i])
        longest = max(longest, int(runs.max()))
    return longest


def figure_share(take: Notes) -> float:
    """The largest share of FIGURE_SECONDS of notes that two keys have: near 1 in a trill, 0.5 if one hand trills."""
    shares = [0.0]
    for start in np.arange(take["onset"].min(), take["onset"].max() - FIGURE_SECONDS):
        pitches = take["pitch"][(take["onset"] >= start) & (take["onset"] < start + FIGURE_SECONDS)]
        if len(pitches) >= 3 * FIGURE_SECONDS:
            shares.append(float(np.sort(np.bincount(pitches))[-2:].sum() / len(pitches)))
    return max(shares)


def quoted(prompt: Notes, take: Notes) -> float:
    """The share of the take's runs of QUOTE keys that the prompt has too."""
    before, after = (
        [tuple(x[i : i + QUOTE]) for i in range(len(x) - QUOTE + 1)] for x in (prompt["pitch"], take["pitch"])
    )
    return sum(map(set(before).__contains__, after)) / max(len(after), 1)


def longest_loop(take: Notes) -> float:
    """Seconds for which a few notes go round unchanged, at least four times."""
    longest = 0.0
    for period in range(1, min(LONGEST_LOOP + 1, len(take))):
        breaks = np.flatnonzero(np.concatenate([[True], take["pitch"][period:] != take["pitch"][:-period], [True]]))
        for start, stop in pairwise(breaks.tolist()):
            if stop - start > 3 * period:
                longest = max(longest, float(take["onset"][stop + period - 2] - take["onset"][start]))
    return longest


def faults(prompt: Notes, take: Notes, seconds: float) -> dict[str, bool]:
    """Of a take from time 0. A silence, a trill or a pace that the prompt itself has is no fault."""
    gaps, late = np.diff([0, *take["onset"], seconds]), take[take["onset"] > 2 * seconds / 3]
    pace = np.histogram(prompt["onset"], 3)[0].max() / max(np.ptp(prompt["onset"]), 1) * 3
    return {
        "silence": bool(gaps.max() > max(4, 2 * np.diff(prompt["onset"]).max(initial=0))),
        "loop": longest_loop(take) > max(FIGURE_SECONDS, 2 * longest_loop(prompt)),
        "trill": bool(len(take)) and figure_share(take) > max(0.6, figure_share(prompt) + 0.1),
        "runaway": bool(
            len(late) > 2 * pace * seconds / 3
            or (len(late) and abs(late["pitch"].mean() - prompt["pitch"].mean()) > 18)
        ),
    }
