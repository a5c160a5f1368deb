"""`nexttake play`: a session through the loudspeaker, with its notes and controls in the terminal."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import click
from blessed import Terminal

from nexttake.bridge import protocol
from nexttake.bridge.client import Client, new_id
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import (
    Accepted,
    Cancel,
    Control,
    Play,
    Played,
    Progress,
    SessionControls,
    StopPlaying,
    Take,
)
from nexttake.bridge.settings import Settings
from nexttake.daemon import DEMO_PHRASE
from nexttake.daemon.cli.making import full_path
from nexttake.daemon.cli.options import ANY_PATH, request_flags, with_settings
from nexttake.daemon.cli.signals import instead_of_leaving
from nexttake.daemon.pco_mamba.shelf import check_composer, check_piano

STEPS = {"t": ("temperature", 0.05), "d": ("density", 1), "l": ("loudness", 4), "r": ("register", 3), "o": ("room", 3)}
HELP = "t d l r o: lower the temperature, density, loudness, register, room; capitals raise\n"
HELP += "space: rest or take over   e: ending   q: stop\n"
ERASE = "\r\033[K"
NAMES = ("C", "C#", "D", "Eb", "E", "F", "F#", "G", "Ab", "A", "Bb", "B")


class Console:
    def __init__(self, client: Client, job: Play, controls: SessionControls) -> None:
        self._client, self._job, self._name, self._controls = client, job, job.session, controls
        self._keys: set[int] = set()
        self._progress: Progress | None = None
        self._stop, self._cancel = StopPlaying(session=job.session), Cancel(id=job.id)
        self._is_leaving = self._has_ended = False

    def set(self, control: str, value: float | str) -> None:
        gesture = Control.checked({"session": self._name, "control": control, "value": value})
        self._controls = gesture.applied(self._controls)
        self._client.send(gesture)

    def run(self, terminal: bool) -> None:
        keyboard = Terminal(stream=sys.__stderr__, force_styling=None)
        with instead_of_leaving(self._leave), keyboard.cbreak(), ThreadPoolExecutor(1) as pool:
            typing = pool.submit(self._read_keys, keyboard) if terminal else None
            try:
                self._follow(terminal)
            finally:
                self._has_ended = True
                self._client.send(self._cancel)  # whatever went wrong here, the loudspeaker must not play on
            if typing:
                typing.result()

    def _leave(self) -> None:
        """Until this job plays, a stop could hit another."""
        self._is_leaving = True
        self._client.send(self._stop if self._progress else self._cancel)

    def _read_keys(self, keyboard: Terminal) -> None:
        with suppress(EOFError):
            while not self._has_ended:
                self._press(keyboard.inkey(0.1))

    def _press(self, key: str) -> None:
        if key.lower() in STEPS:
            control, step = STEPS[key.lower()]
            value = getattr(self._controls, control)
            with suppress(NexttakeError):  # the end of its range
                self.set(control, round((6 if value is None else value) + (step if key.isupper() else -step), 2))
        elif key == " ":
            playing = self._progress and self._progress.stage == "playing"
            self._client.send((protocol.Rest if playing else protocol.TakeOver)(session=self._name))
        elif key == "e":
            self.set("ending", 8)
        elif key == "q":
            self._leave()

    def _follow(self, shown: bool) -> None:
        try:
            for reply in self._client.run(self._job):
                if isinstance(reply, Accepted) and self._is_leaving:  # the daemon did not know the job then
                    self._leave()
                elif isinstance(reply, Take):
                    click.echo(ERASE * shown, err=True, nl=False)
                    click.echo(reply.path)
                    shown = False
                elif isinstance(reply, Played):
                    (self._keys.add if reply.velocity else self._keys.discard)(reply.key)
                elif isinstance(reply, Progress) and reply.buffer is not None:
                    begins, self._progress = not self._progress, reply
                    if begins:
                        click.echo(f"{ERASE * shown}Session {self._name}\n{HELP * shown}", err=True, nl=False)
                if shown:
                    click.echo(ERASE + self._line()[: shutil.get_terminal_size().columns - 1], err=True, nl=False)
        finally:
            click.echo(ERASE * shown, err=True, nl=False)
            if self._progress and self._progress.underruns:
                click.echo(f"Underruns: {self._progress.underruns}", err=True)

    def _line(self) -> str:
        if not (now := self._progress):
            return "starting"
        controls = " ".join(f"{key}={getattr(self._controls, name) or 0:g}" for key, (name, _) in STEPS.items())
        notes = " ".join(f"{NAMES[key % 12]}{key // 12 - 1}" for key in sorted(self._keys))
        return f"{now.stage} | {1000 * (now.buffer or 0):.0f} ms, {now.underruns} underruns | {controls} | {notes}"


@click.command()
@click.argument("prompt", required=False, type=ANY_PATH)
@click.option("--session", "name", metavar="NAME", help="Go on with this session, or open it.  [default: a new one]")
@request_flags(Play, without=("notes",))
@request_flags(SessionControls)
@with_settings
def play(settings: Settings, prompt: str | None, name: str | None, **flags: Any) -> None:
    """Play on through the loudspeaker until q or Ctrl-C, and keep it as a take."""
    from nexttake.daemon.sessions.store import Store

    given = {key: value for key, value in flags.items() if value is not None}
    controls = {key: given.pop(key) for key in SessionControls.model_fields if key in given}
    name, terminal = name or f"play-{new_id()}", sys.stdin.isatty() and sys.stderr.isatty()
    given |= {"out": str(full_path(given["out"]))} if "out" in given else {}
    job = Play.checked(given | {"id": new_id(), "session": name, "notes": int(terminal)})
    wanted = SessionControls.checked(controls)  # here, since a control gets no answer to wait for
    check_piano(wanted.piano, settings.pianos)
    check_composer(wanted.composer, settings.composers)
    client, record = Client(settings), Store(settings.sessions).find(name)
    console = Console(client, job, record.controls if record else SessionControls())
    client.start()
    for control, value in controls.items():
        console.set(control, value)
    if prompt or not ((record and record.steps) or job.midi_in or job.wait):
        path = full_path(prompt) if prompt else DEMO_PHRASE
        client.takes(protocol.Listen.checked({"id": new_id(), "session": name, "path": str(path), "seed": job.seed}))
    console.run(terminal)
