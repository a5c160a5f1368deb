"""The composer's task: the next note of real performances, transposed, stretched and re-voiced."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nexttake.daemon.audio.arrays import Floats, Ints
from nexttake.daemon.audio.notes import KEYS, LOWEST_KEY
from nexttake.daemon.pco_mamba import motifs
from nexttake.daemon.pco_mamba.networks import composer
from nexttake.daemon.pco_mamba.networks.composer import STYLES, TICK, Composer, Context
from nexttake.daemon.pco_mamba.networks.ssm import State
from nexttake.daemon.research.training.corpus import Piece, split
from nexttake.daemon.research.training.fitting import Task, carried, mixed_precision
from nexttake.daemon.research.training.studio import dice

HELD_OUT, STREAMS = 32_768, 8  # notes of each style, and the streams in which they are read
WARMING = 40  # notes that the memory matches before a batch
Offered = tuple[Ints, Floats]


def table(pieces: list[Piece]) -> Ints:
    """All the notes, as rows of wait, pitch, length, velocity and style."""
    rows = []
    for notes, _, style, _ in pieces:
        ticks = np.rint(notes["onset"] / TICK)
        waits, styles = (
            np.diff(ticks, prepend=ticks[0] - composer.OPENING_WAIT),
            np.full(len(ticks), STYLES.index(style)),
        )
        fields = np.stack([waits, notes["pitch"], np.rint(notes["length"] / TICK), notes["velocity"], styles], 1)
        rows.append(fields[np.lexsort((notes["pitch"], ticks))].clip(0, 30_000).astype(np.int16))
    return np.concatenate(rows)


def varied(notes: Ints, manner: Floats, random: np.random.Generator) -> Ints:
    """The classes of a row of notes, changed by `manner`, four numbers in -1..1."""
    (wait, pitch, length, velocity, _), (shift, pace, louder, contrast) = notes.T.astype(np.int64), manner
    # A sequencer's notes stay on their grid, or their repeats would never be exact.
    stretch, is_jittered = np.exp(0.2 * pace), abs(pace) > 0.25
    onset = wait.cumsum() * stretch + random.uniform(-0.5, 0.5, len(wait)) * (wait > 0) * is_jittered
    onset = np.maximum.accumulate(np.rint(onset)).astype(np.int64)
    pitch = pitch + round(shift * 6.49)
    pitch = pitch + 12 * (pitch < LOWEST_KEY) - 12 * (pitch >= LOWEST_KEY + KEYS)
    velocity = np.rint((velocity - 64) * (1 + 0.15 * contrast) + 64 + 8 * louder).clip(1, 127).astype(np.int64)
    order = np.lexsort((pitch, onset))
    return composer.encode(np.diff(onset, prepend=0), pitch[order], length[order] * stretch, velocity[order])


def _losses(
    model: Composer, seen: Ints, target: Ints, style: Ints, offered: list[Offered], states: list[State]
) -> tuple[Tensor, list[State]]:
    """Nats for each field of each note."""
    wanted, (offers, traits) = torch.tensor(target), (torch.tensor(np.stack(x)) for x in zip(*offered, strict=True))
    state, states = model(torch.tensor(seen), torch.tensor(style).long(), states)
    scores = [model.logits(Context(state, offers, traits), wanted[..., :field]) for field in range(4)]
    each = [F.cross_entropy(s.flatten(0, 1), wanted[..., i].flatten(), reduction="none") for i, s in enumerate(scores)]
    return torch.stack(each, -1), states


def nats(model: Composer, notes: Ints, with_memory: bool = True) -> float:
    """For each note of a `table`, read in a few long streams that start with no memory."""
    rows = min(STREAMS, max(len(notes) // 1024, 1))
    notes = notes[: len(notes) // rows * rows].reshape(rows, -1, 5).astype(np.int64)
    classes, states, each = composer.encode(*np.moveaxis(notes, -1, 0)[:4]), model.initial_state(rows), []
    memories = [motifs.Motifs.holding(classes[0, :0]) for _ in range(rows)]
    for start in range(0, classes.shape[1] - 1, 256):
        part = classes[:, start : start + 257]
        offered = [motifs.follow(*memory, row[:-1]) for memory, row in zip(memories, part, strict=True)]
        offered = [(offers, traits * np.float32(with_memory)) for offers, traits in offered]
        style = notes[:, start : start + part.shape[1] - 1, 4]
        losses, states = _losses(model, part[:, :-1], part[:, 1:], style, offered, states)
        each.append(losses)
    return float(torch.cat(each).sum(1).mean())


def by_style(pieces: list[Piece]) -> dict[str, Ints]:
    return {style: table([p for p in pieces if p.style == style]) for style in sorted({p.style for p in pieces})}


class Composing(Task):
    rate, decay = 1e-3, 0.03

    def __init__(self, model: Composer, pieces: list[Piece]) -> None:
        super().__init__()
        self.model, self._notes = model, table(split(pieces, "train"))
        self._held = {style: notes[:HELD_OUT] for style, notes in by_style(split(pieces, "validation")).items()}
        self._rows, self._length = (8, 256) if torch.get_default_device().type == "cpu" else (48, 1024)
        self._states: list[State] = []
        self._cursors, self._manners = np.zeros(self._rows, np.int64), np.zeros((self._rows, 4))

    def forward(self) -> Tensor:
        random, rows, length = dice(), self._rows, self._length
        fresh = (random.random(rows) < 0.4) | (not self._states)
        self._cursors = np.where(fresh, random.integers(len(self._notes), size=rows), self._cursors + length)
        self._manners[fresh] = random.uniform(-1, 1, (fresh.sum(), 4))
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # the memory's kernel takes most of a GPU's step
            made = pool.map(self._row, self._cursors, self._manners, random.spawn(rows))
        seen, target, style, offered = map(list, zip(*made, strict=True))
        states = carried(self._states or self.model.initial_state(rows), torch.tensor(~fresh))
        with mixed_precision():
            losses, self._states = _losses(
                self.model, np.stack(seen), np.stack(target), np.stack(style), offered, states
            )
        return losses.sum(1).mean()

    def held_out(self) -> dict[str, float]:
        each = {f"nats a note, {style}": nats(self.model, notes) for style, notes in self._held.items()}
        return {"nats a note": sum(each.values()) / len(each)} | (each if len(each) > 1 else {})

    def _row(self, cursor: int, manner: Floats, random: np.random.Generator) -> tuple[Ints, Ints, Ints, Offered]:
        """The notes that are read, those that are to be predicted, their style, and what the memory offers."""
        length = self._length
        # A prompt is often short, and a small corpus must not meet itself in the memory.
        remembered = min(int(motifs.SPAN * min(random.uniform(0, 1.4), 1) ** 2), (len(self._notes) - length) // 2)
        notes = self._notes[np.arange(cursor - max(remembered, 0), cursor + length + 1) % len(self._notes)]
        classes = varied(notes, manner, random)
        read = classes[:-1].copy()
        read[-length:][random.random(length) < random.random() ** 6, motifs.LENGTH] = composer.UNKNOWN_LENGTH
        memory = motifs.Motifs.holding(read[: -length - WARMING])
        offers, traits = motifs.follow(*memory, read[-length - WARMING :])
        style = notes[-length - 1 : -1, 4] if random.random() > 0.4 else np.full(length, STYLES.index("any"))
        return read[-length:], classes[-length:], style, (offers[-length:], traits[-length:])
