"""The listener as a stream: mono audio in, block by block, and notes out."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nexttake.daemon import chance
from nexttake.daemon.audio.arrays import Floats, padded
from nexttake.daemon.audio.notes import KEYS, LOWEST_KEY, Notes, notes_of
from nexttake.daemon.audio.resample import Resampler
from nexttake.daemon.kernels.lanes import kernel
from nexttake.daemon.pco_mamba.networks import listener
from nexttake.daemon.pco_mamba.networks.listener import CONTEXT, DELAY, HOP, WINDOW, Listener
from nexttake.daemon.pco_mamba.networks.ssm import State

ONSET_THRESHOLD = 0.4
PERIOD = HOP / listener.RATE
FIRST_FRAME = CONTEXT + WINDOW // 2  # samples that one frame needs; each further one needs HOP more
# The listener learned from recordings with a noise floor, and misses notes that come out of digital silence.
# So silence is filled with faint noise, and some goes before the start.
SILENCE, FILL, LEAD_IN = 10 ** (-50 / 20), 10 ** (-34 / 20), 15  # relative to the playing; frames
STILL_HELD = 3  # frames before the end in which a note's release is not trusted: the audio may only be fading out


@kernel("f8[:, ::1](f4[:, :, ::1], i8, f8[:, ::1])")
def _track(heard: Floats, first: int, held: Floats) -> Floats:
    """Notes that end within `heard`, frames x (onset, sounding, velocity) x keys, less its first and last frame.

    Rows are start and stop in frames, key and velocity. `held`, changed in place, has the sounding notes' frame,
    start and velocity by key.
    """
    ended, count = np.empty((len(heard) * KEYS // 2 + KEYS, 4)), 0
    for i in range(1, len(heard) - 1):
        frame = first + i
        for key in range(KEYS):
            before, at, after = heard[i - 1, 0, key], heard[i, 0, key], heard[i + 1, 0, key]
            struck = at > ONSET_THRESHOLD and at >= before and at > after
            if frame >= held[key, 0] + 2 and (struck or heard[i, 1, key] < 0.5):
                ended[count, 0], ended[count, 1], ended[count, 2] = held[key, 1], frame, key
                ended[count, 3], held[key, 0] = held[key, 2], np.inf
                count += 1
            if struck:
                apex = (after - before) / (2 * (at - min(before, after)) + 1e-6)
                held[key, 0], held[key, 1], held[key, 2] = frame, frame + apex, heard[i, 2, key]
    return ended[:count]


class Hearing(NamedTuple):
    bank: Tensor
    resampler: Resampler
    unfilled: Floats  # less than a hop, once under way
    context: Floats  # audio that later frames still need
    states: list[State]
    frames: int  # frames described so far; negative while the look-ahead fills
    recent: Floats  # the last two frames' outputs, since a peak needs both its neighbours
    held: Floats
    ended: Floats
    colour: Tensor  # summed over the frames


class Transcript(NamedTuple):
    notes: Notes
    query: Floats  # for retrieval
    room: Floats  # ln(RT60 s), and wet over dry in dB / 10


class Ear:
    def __init__(self, model: Listener) -> None:
        self._model, self._device = model, model.key.device

    def start(self, rate: int, cents: float) -> Hearing:
        return Hearing(
            bank=listener.log_frequency_bank(cents).to(self._device),
            resampler=Resampler.start(rate, listener.RATE),
            unfilled=np.zeros(LEAD_IN * HOP, np.float32),
            context=np.zeros(CONTEXT, np.float32),
            states=self._model.initial_state(1),
            frames=-DELAY,
            recent=np.zeros((1, 3, KEYS), np.float32),
            held=np.full((KEYS, 3), np.inf),
            ended=np.zeros((0, 4)),
            colour=torch.zeros(1, listener.COLOURS, device=self._device),
        )

    def hear(self, hearing: Hearing, mono: Floats) -> Hearing:
        """`mono` is scaled to unit RMS over the playing."""
        audio, resampler = hearing.resampler.feed(mono)
        audio = np.concatenate([hearing.unfilled, audio])
        hops = audio[: len(audio) // HOP * HOP].reshape(-1, HOP)
        position = (hearing.frames + DELAY) * HOP + len(hearing.context)
        for hop in np.flatnonzero(np.square(hops).mean(1) < SILENCE**2).tolist():
            hops[hop] += FILL * chance.normal(0, chance.Purpose.HISS, position + hop * HOP, HOP)
        return self._advance(hearing._replace(resampler=resampler, unfilled=audio[hops.size :]), hops.ravel())

    def transcript(self, hearing: Hearing) -> Transcript:
        """All that was heard, as if the audio ended here. `hearing` can still go on."""
        rest = np.concatenate([hearing.unfilled, hearing.resampler.rest()])
        hearing = self._advance(hearing, padded(rest, after=DELAY * HOP + WINDOW // 2))
        hearing = _tracked(hearing, np.zeros((1, 3, KEYS), np.float32))
        keys = np.flatnonzero(np.isfinite(hearing.held[:, 0]))
        held = np.stack([hearing.held[keys, 1], np.full(len(keys), np.inf), keys, hearing.held[keys, 2]], 1)
        start, stop, key, velocity = np.concatenate([hearing.ended, held]).T
        start = start.clip(min=LEAD_IN)
        length = np.where(stop >= hearing.frames - 1 - STILL_HELD, np.inf, (stop - start).clip(min=1) * PERIOD)
        query, room = (x[0].cpu().numpy() for x in self._model.describe(hearing.colour / hearing.frames))
        return Transcript(
            notes_of((start - LEAD_IN) * PERIOD, length, key + LOWEST_KEY, (velocity * 128).clip(1, 127)), query, room
        )

    def _advance(self, hearing: Hearing, audio: Floats) -> Hearing:
        audio = np.concatenate([hearing.context, audio * np.float32(listener.EXPECTED_RMS)])
        count = (len(audio) - FIRST_FRAME) // HOP + 1
        if count < 1:
            return hearing._replace(context=audio)
        heard, states = self._model(torch.from_numpy(audio)[None].to(self._device), hearing.bank, hearing.states)
        outputs = torch.stack([heard.onset[0].sigmoid(), heard.sounding[0].sigmoid(), heard.velocity[0]], 1)
        early = min(max(-hearing.frames, 0), count)
        hearing = hearing._replace(
            context=audio[count * HOP :],
            states=states,
            frames=hearing.frames + early,
            colour=hearing.colour + heard.colour.sum(1),
        )
        return _tracked(hearing, outputs[early:].cpu().numpy())


def _tracked(hearing: Hearing, outputs: Floats) -> Hearing:
    heard, held = np.concatenate([hearing.recent, outputs]), hearing.held.copy()
    ended = np.concatenate([hearing.ended, _track(heard, hearing.frames - len(hearing.recent), held)])
    return hearing._replace(frames=hearing.frames + len(outputs), recent=heard[-2:], held=held, ended=ended)
