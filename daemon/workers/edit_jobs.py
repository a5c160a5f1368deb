"""The edit lane's jobs: files to the engine's arrays, and its blocks to files."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path

import torch

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Edit, Take
from nexttake.bridge.settings import Settings
from nexttake.daemon import models
from nexttake.daemon.audio import wav
from nexttake.daemon.audio.arrays import Floats, Frames
from nexttake.daemon.audio.region import Region, open_region
from nexttake.daemon.audio.splice import spliced
from nexttake.daemon.crew import Crew, Progress
from nexttake.daemon.polyphonia import prompts, source
from nexttake.daemon.polyphonia.cache import Cache
from nexttake.daemon.polyphonia.engine import Engine, Order
from nexttake.daemon.polyphonia.finishing import Block
from nexttake.daemon.polyphonia.sampler import Method
from nexttake.daemon.workers.sources import LONGEST_EDIT, check_unchanged
from nexttake.daemon.workers.work import Report, Work

SHORTEST = 0.1  # seconds
SEPARATING = 0.03  # of a job
PART = "-part.wav"


def _write(
    work: Work, slot: int, seed: int, suffixes: list[str], whole: Region, region: Region, blocks: Iterator[Block]
) -> float:
    """Drafts one take, and returns its melody score."""
    agreements, start = [], region.timeline - whole.timeline

    def tracks() -> Iterator[list[Floats]]:
        for block in blocks:
            agreements.append(block.agreement)
            yield block.tracks

    with ExitStack() as stack:
        drafts = [stack.enter_context(work.destination.writing(suffix, slot)) for suffix in suffixes]
        for draft in drafts:
            draft.write(wav.header(*whole.shape, whole.rate, whole.timeline, work.record(seed)))
        for audio in spliced(whole, start, start + region.shape[0], whole.rate, tracks(), len(drafts)):
            for draft, track in zip(drafts, audio, strict=True):
                draft.write(wav.samples(track))
    agreement, weight = map(sum, zip(*agreements, strict=True))
    return agreement / weight if weight else 0.0


@contextmanager
def _watched(report: Callable[..., None], *latest: object) -> Iterator[Callable[..., None]]:
    """One step of a network takes seconds on a CPU, so the latest report is repeated between its layers."""

    def note(*news: object) -> None:
        nonlocal latest
        report(*(latest := news))

    with torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: report(*latest)), torch.no_grad():
        yield note


class EditJobs:
    """Weights are looked for and loaded by the first job that needs them, so a download needs no restart."""

    def __init__(self, device: torch.device, settings: Settings) -> None:
        self._settings = settings
        self._engine = Engine(device, Cache.of(settings))

    def run(self, work: Work, report: Report, crew: Crew) -> Iterator[Take]:
        assert isinstance(work.request, Edit)
        with _watched(report, 0.0, "reading") as note:
            yield from self._edit(work, work.request, note, crew)

    def part(self, part: bytes, progress: Progress) -> bytes:
        with _watched(progress, 0.0) as note:
            return self._engine.paint(models.located(models.AUDIOLDM2, self._settings), part, note)

    def _edit(self, work: Work, request: Edit, report: Report, crew: Crew) -> Iterator[Take]:
        assert request.seed is not None
        stem = "file" if request.stem_file else prompts.separated_stem(request.stem)
        alone = stem == "all" or request.focus == "stem"
        blocks = frozenset(request.blocks.split(","))
        order = Order(
            prompts.build(request.target, alone, request.prompt, request.source_prompt),
            Method(request.steps, request.guidance, request.strength, request.schedule, blocks),
            [request.seed + take for take in range(request.takes)],
            alone,
            request.mask,
            request.output,
        )
        with ExitStack() as stack:
            mix = stack.enter_context(
                open_region(Path(request.path), request.start, request.end, lambda: report(0, "reading"), LONGEST_EDIT)
            )
            if mix.shape[0] < SHORTEST * mix.rate:
                raise NexttakeError(f"The region is shorter than {SHORTEST} s; choose a longer one.")
            whole = mix
            if request.extent == "file":
                whole = stack.enter_context(open_region(Path(request.path), 0, None, lambda: report(0, "reading")))
            weights = models.located(models.AUDIOLDM2, self._settings)
            old = stack.enter_context(self._stem(request, stem, mix, report))
            check_unchanged(work.sources)
            report(SEPARATING, "loading")
            made = self._engine.edit(
                mix,
                old,
                mix.rate,
                order,
                weights,
                lambda done: report(SEPARATING + (1 - SEPARATING) * done, "editing"),
                crew,
            )
            suffixes = [work.destination.suffix, PART][: 2 if request.output == "swap" else 1]
            scores = {
                take: _write(work, take, order.seeds[take], suffixes, whole, mix, (block for _, block in numbered))
                for take, numbered in groupby(made, lambda item: item[0])
            }
        for index, take in list(enumerate(sorted(scores, key=lambda take: -scores[take])))[work.first_take :]:
            files = dict(zip(("path", "part"), suffixes, strict=False))
            yield work.drafted(index, take, files, seed=order.seeds[take], melody=round(scores[take], 3))

    @contextmanager
    def _stem(self, request: Edit, stem: str, mix: Region, report: Report) -> Iterator[Frames]:
        if request.stem_file:
            path, end = Path(request.stem_file), request.start + mix.shape[0] / mix.rate
            with open_region(
                path, request.start, end, lambda: report(0, "reading"), LONGEST_EDIT, may_end_early=True
            ) as own:
                if (own.rate, own.shape[1]) != (mix.rate, mix.shape[1]):
                    wanted = f"{mix.rate} Hz with {mix.shape[1]} channels"
                    raise NexttakeError(f"{path} differs from the mix in rate or channels; export it at {wanted}.")
                if not source.is_in(own, mix, mix.rate):
                    raise NexttakeError(
                        f"{path} is not in the mix; export both from the same start, at the same level."
                    )
                yield own
        elif stem == "all":
            yield mix
        else:
            model = models.MODELS.get(request.prior)
            weights = model and models.located(model, self._settings)
            with self._engine.separate(
                mix, mix.rate, stem, request.prior, weights, lambda done: report(SEPARATING * done, "separating")
            ) as separated:
                yield separated
