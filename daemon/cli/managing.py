"""The commands that run and inspect the daemon."""

import json
import time
from contextlib import closing

import click

from nexttake import presets
from nexttake.bridge import osc
from nexttake.bridge.client import Client
from nexttake.bridge.protocol import Error, Take
from nexttake.bridge.settings import Settings
from nexttake.daemon.cli.options import with_settings

NOT_RUNNING = 3  # as systemctl's


@click.command()
@click.option("--quiet", is_flag=True, help="Log to daemon.log alone.")
@click.option("--cluster", metavar="ADDRESS", help="Run the workers on this Ray cluster, such as auto or HOST:6379.")
@with_settings
def serve(settings: Settings, quiet: bool, cluster: str | None) -> None:
    """Run the daemon in the foreground."""
    from nexttake.daemon.service import server

    server.serve(settings.model_copy(update={"cluster": cluster or settings.cluster}), quiet)


@click.command()
@click.option("--json", "as_json", is_flag=True, help="With queues, workers, memory and latencies; null if none runs.")
@with_settings
def status(settings: Settings, as_json: bool) -> int:
    """Say whether the daemon runs, and on which device."""
    state = Client(settings).status(as_json)
    if as_json:
        facts = state and state.model_dump(exclude={"details"}) | json.loads(state.details or "{}")
        click.echo(json.dumps(facts, indent=2))
        return 0 if state else NOT_RUNNING
    if state is None:
        click.echo(f"No daemon answers on port {settings.port}; the next job starts one.")
        return NOT_RUNNING
    click.echo(f"nexttake {state.version} runs on {osc.HOST}:{settings.port}, as process {state.pid}")
    click.echo(f"device: {state.device}\njobs: {state.running} running, {state.queued} queued\nhome: {settings.home}")
    return 0


@click.command()
@click.option("--drain", is_flag=True, help="Refuse new jobs, and wait for the others to end.")
@with_settings
def stop(settings: Settings, drain: bool) -> None:
    """Stop the daemon. Unfinished jobs go on when it next starts."""
    state = Client(settings).stop(drain)
    if state is None:
        click.echo(f"No daemon answers on port {settings.port}.")
    elif (unfinished := state.running + state.queued) and not drain:
        click.echo(f"Stopped. Jobs that go on at the next start: {unfinished}.")
    else:
        click.echo("Stopped.")


@click.command()
@click.option("--last", default=20, type=click.IntRange(1, 10**9), show_default=True, help="How many to list.")
@with_settings
def jobs(settings: Settings, last: int) -> None:
    """List the latest jobs, with their takes or their error."""
    from nexttake.daemon.service.journal import Journal

    if not settings.journal.exists():
        return
    with closing(Journal(settings.journal)) as journal:
        for entry in journal.latest(last):
            request, when = entry.request, time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.accepted))
            subject = getattr(request, "path", None) or getattr(request, "session", "")
            click.echo(f"{request.id:<16}  {entry.state:<9}  {when}  {request.name} {subject}")
            for reply in journal.replies(request.id):
                if isinstance(reply, Take | Error):
                    click.echo(f"    {reply.path if isinstance(reply, Take) else reply.message}")


@click.command()
@click.argument("job_id", metavar="ID")
@with_settings
def cancel(settings: Settings, job_id: str) -> None:
    """Cancel a job."""
    click.echo("Cancelled." if Client(settings).cancel(job_id) else "The job had already ended.")


@click.command("presets")
@with_settings
def list_presets(settings: Settings) -> None:
    """List the presets."""
    for preset in presets.listing(settings.presets):
        click.echo(f"{preset.preset:<14} {preset.request:<9} {preset.description}")
    click.echo(f"Your own go in {settings.presets}", err=True)
