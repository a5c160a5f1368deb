"""The training loop: it resumes after a kill, runs under torchrun, and keeps the best weights by held-out loss."""

import io
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor, distributed, nn
from tqdm import tqdm

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.pco_mamba.networks import file_name
from nexttake.daemon.pco_mamba.networks.ssm import ComplexMamba, State
from nexttake.daemon.research.training.optimisers import descend, has_half_precision, optimisers
from nexttake.daemon.whole import write_whole
from nexttake.daemon.workers.devices import adopt

WARM_UP, COOLING = 100, 0.7  # steps; the share of the run over which the rate falls to zero
CHECKS, SAVING = 8, 30  # held-out checks in a run; seconds between checkpoints


class Plan(NamedTuple):
    out: Path
    minutes: float
    steps: int | None = None  # in place of the minutes
    rate: float | None = None
    seed: int = 0
    compiled: bool = False


class Outcome(NamedTuple):
    steps: int
    seconds: float
    first: dict[str, float]  # held-out figures before training
    best: dict[str, float]


class Task(nn.Module, ABC):
    model: Any
    rate: float
    decay: float

    @abstractmethod
    def forward(self) -> Tensor:
        """The loss on a fresh batch, drawn with torch's and `studio`'s random numbers."""

    @abstractmethod
    def held_out(self) -> dict[str, float]:
        """Lower is better for the first."""

    def constrain(self) -> None:
        """After each step."""

    def speed_up(self) -> None:
        for layer in self.model.modules():
            if isinstance(layer, ComplexMamba):
                setattr(layer, "_mix", torch.compile(layer._mix, dynamic=False))  # noqa: B010


def mixed_precision() -> torch.autocast:
    return torch.autocast(torch.get_default_device().type, torch.bfloat16, enabled=has_half_precision())


def carried(states: list[State], kept: Tensor) -> list[State]:
    """Most rows go on with their state, which is what makes long streams stable."""
    rows = kept.repeat_interleave(len(states[0].conv) // len(kept))[:, None, None]
    return [State(state.conv.detach() * rows, state.hidden.detach() * rows[..., None]) for state in states]


@contextmanager
def on_devices(devices: list[torch.device]) -> Iterator[None]:
    """Under torchrun, each process takes its own."""
    device = adopt(devices[int(os.environ.get("LOCAL_RANK", 0)) % len(devices)])
    if device.type != "cpu":
        torch.set_default_device(device)
    if "WORLD_SIZE" in os.environ:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        torch.set_default_device(None)
        if distributed.is_initialized():
            distributed.destroy_process_group()


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def _save_weights(model: nn.Module, out: Path) -> None:
    weights = {k: (v.half() if v.numel() > 4096 else v).contiguous().cpu() for k, v in model.state_dict().items()}
    write_whole(out / file_name(type(model)), safetensors.torch.save(weights))


class Run:
    def __init__(self, task: Task, plan: Plan, identity: str) -> None:
        """A checkpoint is resumed only by a run of the same `identity`."""
        self._task, self._plan, self._optimisers = task, plan, optimisers(task, task.decay)
        self._checkpoint = plan.out / file_name(type(task.model)).replace(".safetensors", ".checkpoint")
        self._now: dict[str, Any] = {"identity": identity, "steps": 0, "seconds": 0.0, "checks": 0}
        if self._checkpoint.exists():
            saved = torch.load(self._checkpoint, "cpu", weights_only=True)
            if saved["now"]["identity"] != identity:
                raise NexttakeError(
                    f"{self._checkpoint} is of a run with other data; delete it, or choose another folder."
                )
            self._now = saved["now"]
            for part, state in zip([task, *self._optimisers], saved["parts"], strict=True):
                part.load_state_dict(state)  # type: ignore[attr-defined]
            self._say(f"Resuming from step {self._now['steps']}")

    def finish(self) -> Outcome:
        task, now = self._task, self._now
        if self._plan.compiled:
            task.speed_up()
        shared = (
            nn.parallel.DistributedDataParallel(task, find_unused_parameters=True)
            if distributed.is_initialized()
            else task
        )
        task.constrain()
        saved = time.monotonic()
        with tqdm(total=1.0, bar_format="{l_bar}{bar:30}| {elapsed}{postfix}", disable=bool(rank()) or None) as bar:
            while True:
                if now["checks"] <= CHECKS * (done := self._done()):
                    self._check(done)
                if done >= 1:
                    break
                bar.n = done
                bar.set_postfix_str(f"step {now['steps']}, loss {self._step(shared, done):.3f}")
                if time.monotonic() > saved + SAVING:
                    saved = time.monotonic()
                    self._save()
        if not rank():
            self._checkpoint.unlink(missing_ok=True)
        return Outcome(now["steps"], now["seconds"], now.get("first", {}), now.get("best", {}))

    def _done(self) -> float:
        now, plan = self._now, self._plan
        return min(float(now["steps"] / plan.steps if plan.steps else now["seconds"] / (60 * plan.minutes)), 1)

    def _step(self, shared: nn.Module, done: float) -> float:
        task, now, began = self._task, self._now, time.monotonic()
        torch.manual_seed(hash((self._plan.seed, rank(), now["steps"])))
        warm = (now["steps"] + 1) / min(WARM_UP, (self._plan.steps or 10**9) / 10)
        (loss := shared()).backward()
        is_finite = nn.utils.clip_grad_norm_(task.parameters(), 1.0).isfinite()
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = (self._plan.rate or task.rate) * min(1, warm, (1 - done) / COOLING)
            if is_finite:
                descend(optimiser)
            optimiser.zero_grad()
        task.constrain()
        seconds = torch.tensor(time.monotonic() - began if now["steps"] else 0.0)  # the first may compile for minutes
        if distributed.is_initialized():  # all must end on the same step
            distributed.broadcast(seconds, 0)
        now["steps"], now["seconds"] = now["steps"] + 1, now["seconds"] + float(seconds)
        return float(loss.detach())

    def _check(self, done: float) -> None:
        now = self._now
        now["checks"] = int(CHECKS * done) + 1
        if rank():
            return
        torch.manual_seed(0)
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            figures = self._task.held_out()
        now.setdefault("first", figures)
        if is_best := [*figures.values()][:1] <= [*now.setdefault("best", figures).values()][:1]:
            now["best"] = figures
            _save_weights(self._task.model, self._plan.out)
        held = ", ".join(f"{name} {value:.4f}" for name, value in figures.items())
        self._say(f"{done:4.0%} step {now['steps']}, held out: {held}{', kept' * is_best}")
        self._save()

    def _save(self) -> None:
        if not rank():
            parts = [self._task.state_dict(), *(optimiser.state_dict() for optimiser in self._optimisers)]
            torch.save({"now": self._now, "parts": parts}, data := io.BytesIO())
            write_whole(self._checkpoint, data.getvalue())

    def _say(self, line: str) -> None:
        if not rank():
            tqdm.write(line, sys.stderr)
