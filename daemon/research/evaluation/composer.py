"""The composer on held-out pieces: how well it predicts them, and how its takes compare with what really followed."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.random import Generator

from nexttake.daemon.audio.notes import Notes, ended_by, notes_of, shifted
from nexttake.daemon.pco_mamba.authors import Authors
from nexttake.daemon.pco_mamba.composing import Composing
from nexttake.daemon.pco_mamba.networks import trained
from nexttake.daemon.pco_mamba.networks.composer import Composer
from nexttake.daemon.pco_mamba.networks.performer import RATE
from nexttake.daemon.pco_mamba.steering import Steering
from nexttake.daemon.research.evaluation import musical
from nexttake.daemon.research.evaluation.report import Row, Table, mean
from nexttake.daemon.research.training import composing as learning
from nexttake.daemon.research.training.corpus import Piece

SECONDS, FEWEST = 30, 30  # of a prompt and of its take; notes in each


def prompts(pieces: list[Piece], count: int) -> Iterator[tuple[Notes, Notes]]:
    """Each with what really followed it. Time 0 is the cut."""
    random, long = np.random.default_rng(0), [p for p in pieces if np.ptp(p.notes["onset"]) > 2 * SECONDS]
    for number in np.resize(random.permutation(len(long)), 3 * count) if long else ():
        onsets = long[number].notes["onset"]
        notes = shifted(long[number].notes, -random.uniform(onsets[0] + SECONDS, onsets[-1] - SECONDS))
        prompt, truth = (notes[(notes["onset"] >= at) & (notes["onset"] < at + SECONDS)] for at in (-SECONDS, 0))
        if count and min(len(prompt), len(truth)) >= FEWEST:
            prompt["length"][prompt["onset"] + prompt["length"] > 0] = np.inf
            count -= 1
            yield prompt, truth


def markov(prompt: Notes, random: Generator) -> Notes:
    """A first-order chain on the prompt's own keys. Each note brings its wait, length and velocity along."""
    prompt, followers = ended_by(prompt, 0.3), defaultdict(list)
    for i, pitch in enumerate(prompt["pitch"][:-1], 1):
        followers[pitch].append(i)
    at, clock, made = len(prompt) - 1, 0.0, list[tuple[float, ...]]()
    while clock < SECONDS and len(made) < 100 * SECONDS:
        at = random.choice(followers[prompt["pitch"][at]] or range(1, len(prompt)))
        clock += prompt["onset"][at] - prompt["onset"][at - 1]
        made.append((clock, *prompt[at].tolist()[1:]))
    return notes_of(*zip(*made, strict=True))


def composed(composing: Composing, prompt: Notes, seed: int, steering: Steering) -> Notes:
    mind = composing.read(composing.blank(steering), prompt).mind._replace(seed=seed)
    return composing.until(composing.take_over(mind), SECONDS * RATE)[0]


def _agreement(pairs: list[tuple[Notes, Notes]]) -> Row:
    distances = np.median([musical.distance(prompt, SECONDS, take, SECONDS) for prompt, take in pairs], 0)
    quoted = mean([{"quoted, %": 100 * musical.quoted(prompt, take)} for prompt, take in pairs])
    return dict(zip(musical.Distance._fields, distances.tolist(), strict=True)) | quoted


def _faults(pairs: list[tuple[Notes, Notes]]) -> Row:
    faults = [musical.faults(prompt, take, SECONDS) for prompt, take in pairs]
    return mean([{name: 100.0 * fault for name, fault in (one | {"any": any(one.values())}).items()} for one in faults])


def tables(weights: Path | None, pieces: list[Piece], count: int, temperatures: list[float]) -> Iterator[Table]:
    model, styles = trained(Composer, weights), learning.by_style(pieces)
    rows = {
        name: {style: learning.nats(model, notes[: learning.HELD_OUT], is_on) for style, notes in styles.items()}
        for name, is_on in {"with the memory for motifs": True, "with its votes silenced": False}.items()
    }
    yield Table("Nats a note", rows, f"The first {learning.HELD_OUT:,} notes of each style.")
    if not (true := list(prompts(pieces, count))):
        return
    composing, random = Composing(Authors(weights)), np.random.default_rng(0)
    takes = {
        f"nexttake, temperature {heat:g}": [
            (prompt, composed(composing, prompt, seed, Steering(heat))) for seed, (prompt, _) in enumerate(true)
        ]
        for heat in temperatures
    }
    takes |= {"true continuation": true, "Markov chain": [(prompt, markov(prompt, random)) for prompt, _ in true]}
    note = f"{len(true)} prompts of {SECONDS} s, each with the next {SECONDS} s."
    yield Table(
        "Distance from the prompt", {name: _agreement(pairs) for name, pairs in takes.items()}, f"Medians. {note}"
    )
    yield Table("Degenerate takes", {name: _faults(pairs) for name, pairs in takes.items()}, f"Per cent. {note}")
