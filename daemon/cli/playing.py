"""`nexttake play`: a session through the loudspeaker, with its notes and controls in the terminal."""

import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import click
from blessed import Terminal

from nexttake.bridge import protocol
from nexttake.bridge.client import Client, new_id
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Control, Play, Played, Progress, SessionControls, Take
from nexttake.bridge.settings import Settings
from nexttake.daemon import DEMO_PHRASE
from nexttake.daemon.cli.making import full_path
from nexttake.daemon.cli.options import ANY_PATH, request_flags, with_settings
from nexttake.daemon.pco_mamba.shelf import check_composer, check_piano

STEPS = {"t": ("temperature", 0.05), "d": ("density", 1), "l": ("loudness", 4), "r": ("register", 3), "o": ("room", 3)}
HELP = "t d l r o: lower the temperature, density, loudness, register, room; capitals raise\n"
HELP += "space: rest or take over   e: ending   q: stop\n"
NAMES = ("C", "C#", "D", "Eb", "E", "F", "F#", "G", "Ab", "A", "Bb", "B")


class Console:
    def __init__(self, client: Client, name: str, controls: SessionControls) -> None:
        self._client, self._name, self._controls = client, name, controls
        self._keys: set[int] = set()
        self._progress: Progress | None = None
        self.started = threading.Event()

    def set(self, control: str, value: float | str) -> None:
        gesture = Control.checked({"session": self._name, "control": control, "value": value})
        self._controls = gesture.applied(self._controls)
        self._client.send(gesture)

    def press(self, key: str) -> None:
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

    def follow(self, job: Play, shown: bool) -> None:
        try:
            for reply in self._client.run(job):
                if isinstance(reply, Take):
                    click.echo("\r\033[K" * shown, err=True, nl=False)
                    click.echo(reply.path)
                    shown = False
                elif isinstance(reply, Played):
                    (self._keys.add if reply.velocity else self._keys.discard)(reply.key)
                elif isinstance(reply, Progress) and reply.buffer is not None:
                    self._progress = reply
                    self.started.set()
                if shown:
                    click.echo(f"\r\033[K{self._line()[: shutil.get_terminal_size().columns - 1]}", err=True, nl=False)
        finally:
            self.started.set()
            click.echo("\r\033[K" * shown, err=True, nl=False)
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
    console = Console(client, name, record.controls if record else SessionControls())
    client.start()
    for control, value in controls.items():
        console.set(control, value)
    if prompt or not ((record and record.steps) or job.midi_in or job.wait):
        path = full_path(prompt) if prompt else DEMO_PHRASE
        client.takes(protocol.Listen.checked({"id": new_id(), "session": name, "path": str(path), "seed": job.seed}))
    click.echo(f"Session {name}\n{HELP * terminal}", err=True, nl=False)
    keyboard = Terminal(stream=sys.__stderr__, force_styling=None)
    with keyboard.cbreak(), ThreadPoolExecutor(1) as pool:
        following = pool.submit(console.follow, job, terminal)
        try:
            console.started.wait()
            while terminal and not following.done() and (key := keyboard.inkey(0.1)) != "q":
                console.press(key)
            if not terminal:
                following.exception()
        except (KeyboardInterrupt, EOFError):
            pass
        finally:
            client.send(protocol.StopPlaying(session=name))
        following.result()
