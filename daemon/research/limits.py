"""The least time in which this machine could do the piano engine's work: its arithmetic, reading and writing."""

import math
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nexttake.daemon.kernels.matmul import FusedLinear
from nexttake.daemon.pco_mamba.engine import BLOCK
from nexttake.daemon.pco_mamba.networks import listener, performer, trained
from nexttake.daemon.pco_mamba.networks.composer import Composer
from nexttake.daemon.pco_mamba.networks.ssm import ComplexMamba

DISK_SAMPLE = 4_000_000  # bytes: about a take's


def _best(action: Callable[[], object], count: int = 20) -> float:
    seconds = []
    for _ in range(count):
        began = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - began)
    return min(seconds)


def _operations(network: nn.Module, run: Callable[[], object]) -> int:
    """Of its linear layers, its convolutions and its recurrences."""
    counts = []

    def count(layer: Any, _: object, out: Tensor) -> None:
        counts.append(2 * out.numel() * layer.weight[0].numel())

    def count_scan(mixer: ComplexMamba, _: object, __: object, out: Tensor) -> None:
        counts.append(16 * out.numel() * mixer.width * mixer.modes)  # eight multiply-adds for each complex state

    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.register_forward_hook(count)
        if isinstance(layer, ComplexMamba):
            layer.project_step.register_forward_hook(partial(count_scan, layer))
    run()
    return sum(counts)


class Load(NamedTuple):
    heard: float = 0  # seconds, by the listener
    flowed: float = 0  # by the performer's network
    sounded: float = 0  # through the room and the image
    read: int = 0  # notes
    made: int = 0
    samples_in: float = 0
    samples_out: float = 0


def _write(data: bytes) -> None:
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _transforms(count: float, size: int) -> float:
    """The operations of so many real FFTs."""
    return count * 2.5 * size * math.log2(size)


class Limits:
    def __init__(self) -> None:
        product, rows = FusedLinear(nn.Linear(256, 512).requires_grad_(False)), torch.randn(4608, 256)
        self.matrix_rate = 2 * rows.numel() * 512 / _best(partial(product, rows))
        source, copy = torch.zeros(2, 2**25)
        self.bandwidth = source.nbytes / _best(partial(copy.copy_, source), 5)
        self.disk_rate = DISK_SAMPLE / _best(partial(_write, os.urandom(DISK_SAMPLE)), 5)
        ear, hands, second = (
            trained(listener.Listener),
            trained(performer.Performer),
            torch.zeros(1, 50, performer.BANDS),
        )
        audio = torch.zeros(1, listener.CONTEXT + 49 * listener.HOP + listener.WINDOW // 2)
        voicing, query = (
            performer.Voicing(second[:, 0], torch.zeros(1, performer.BANDS, 64)),
            torch.zeros(1, listener.QUERY),
        )
        self._hearing: float = _operations(
            ear, partial(ear, audio, listener.log_frequency_bank(), ear.initial_state(1))
        )
        self._playing = _operations(
            hands, partial(hands.transfer, second, second, voicing, query, [hands.initial_state(1)])
        )
        # One note reads every weight once, from whichever cache holds them.
        weights = torch.cat([weight.flatten() for weight in trained(Composer).parameters()])
        self._note, self._reading = _best(weights[: len(weights) // 2].sum), 2 * len(weights)  # they are halves
        self._hearing += _transforms(2 * listener.RATE / listener.HOP, 2 * listener.WINDOW)
        room = _transforms(2 / BLOCK, 2**18)
        self._sounding = room + _transforms(3 * performer.RATE / performer.HOP, performer.WINDOW)

    def seconds(self, work: Load) -> float:
        operations = work.heard * self._hearing + work.flowed * self._playing + work.sounded * self._sounding
        computing = (operations + work.read * self._reading) / self.matrix_rate + work.made * self._note
        return float(computing + 4 * work.samples_in / self.bandwidth + 4 * work.samples_out / self.disk_rate)
