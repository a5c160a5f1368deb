"""A job's progress on standard error: a bar in a terminal, and elsewhere a line for each stage."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from nexttake.bridge.protocol import Progress

BAR = "{desc:<10} {percentage:3.0f}% |{bar:30}| {elapsed}{postfix}"


@contextmanager
def shown() -> Iterator[Callable[[Progress], None]]:
    stages = [""]

    def line(progress: Progress) -> None:
        if progress.stage != stages[-1]:
            stages.append(progress.stage)
            click.echo(progress.stage, err=True)

    if not sys.stderr.isatty():
        yield line
        return
    from tqdm import tqdm

    def draw(progress: Progress) -> None:
        bar.n = progress.fraction
        bar.postfix = "" if progress.left is None else f"{tqdm.format_interval(progress.left)} left"
        bar.set_description_str(progress.stage)

    with tqdm(total=1.0, desc="starting", bar_format=BAR, leave=False) as bar:
        yield draw
