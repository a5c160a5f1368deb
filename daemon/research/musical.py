"""How far a continuation's notes are from its prompt's manner, and whether they are new music."""

from typing import NamedTuple

import numpy as np

from nexttake.daemon.audio.notes import Notes

FIGURE_SECONDS = 8


class Distance(NamedTuple):
    density: float  # octaves of notes a second
    loudness: float  # MIDI velocity
    key: float  # 1 - correlation of the pitch-class counts
    register: float  # semitones between the mean pitches


def distance(prompt: Notes, prompt_seconds: float, take: Notes, take_seconds: float) -> Distance:
    before, after = [np.bincount(notes["pitch"] % 12, minlength=12) for notes in (prompt, take)]
    return Distance(
        abs(float(np.log2(len(take) / take_seconds * prompt_seconds / len(prompt)))),
        abs(float(take["velocity"].mean() - prompt["velocity"].mean())),
        1 - float(np.corrcoef(before, after)[0, 1]),
        abs(float(take["pitch"].mean() - prompt["pitch"].mean())),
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
