"""Every request and reply: the one table behind OSC, the command line and presets.

A message's required fields are its OSC arguments, in order. The others follow as `key value` pairs.
"""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from nexttake.bridge.checked import Checked, Switch
from nexttake.bridge.errors import Code, NexttakeError
from nexttake.bridge.scales import pitch_classes

PREFIX = "/nexttake/"
MOST_SECONDS, MOST_TAKES, MOST_SEED = 3600, 64, 2**63 - 1
LATEST = 10**8  # seconds into a source


def _as_text(value: Any) -> Any:
    """Pd and TouchOSC send a name such as 7 as a float."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else value


def _folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _full_path(text: str) -> str:
    path = Path(text).expanduser() if text.startswith(("~/", "~\\")) else Path(text)
    if not path.is_absolute() or "\0" in text:
        raise ValueError("it should be a full path, since the daemon does not know your working folder")
    return str(path)


def _key(name: str) -> str:
    pitch_classes(name)
    return name


def _session_name(name: str) -> str:
    if "/" in name or not name.isprintable():
        raise ValueError("a session's name is part of its address, so it should have no / or control character")
    return name


def _blocks(text: str) -> str:
    names = set(text.lower().replace(",", " ").split())
    if not names or names - {"down", "mid", "up"}:
        raise ValueError("it should be any of down, mid and up, with commas")
    return ",".join(sorted(names))


Words = Annotated[str, Field(max_length=500), AfterValidator(str.strip)]
Name = Annotated[str, Field(min_length=1, max_length=256), BeforeValidator(_as_text)]
PresetName = Annotated[Name | None, Field(description="A preset, for the options that are not given.")]
SessionName = Annotated[Name, AfterValidator(_session_name)]
FullPath = Annotated[str, Field(max_length=4096), AfterValidator(_full_path)]


class Message(Checked):
    name: ClassVar[str]

    @classmethod
    def arguments(cls) -> list[str]:
        return [key for key, field in cls.model_fields.items() if field.is_required()]


class Request(Message):
    reply: int | None = Field(None, ge=1, le=65535, description="Port for the replies, if not the sender's.")
    token: Name | None = Field(None, exclude=True, repr=False, description="The daemon's, from another machine.")

    def paths(self) -> list[Path]:
        return [Path(path) for key in ("path", "stem_file", "out") if (path := getattr(self, key, None))]


class Ping(Request):
    """Ask whether the daemon runs."""

    name = "ping"


class Status(Request):
    """Ask what the daemon is doing."""

    name = "status"
    details: Switch = Field(0, description="1 adds queues, workers, memory and latencies, as JSON.")


class Stop(Request):
    """Stop the daemon. Unfinished jobs go on when it next starts."""

    name = "stop"
    drain: Switch = Field(0, description="1 refuses new jobs, and finishes the others first.")


class ListPresets(Request):
    """Ask for the presets."""

    name = "presets"


class Repeat(Request):
    """Repeat a job's replies so far, and send its later ones here too."""

    name = "job"
    id: Name


class Cancel(Request):
    """Cancel a job. Takes that it has already announced are kept."""

    name = "cancel"
    id: Name


class Job(Request):
    """A request that is journalled."""

    suffixes: ClassVar[tuple[str, ...]] = (".wav",)  # that `out` may have
    id: Name
    out: FullPath | None = Field(None, description="File or folder for the result; by default, beside the source.")


class FileJob(Job):
    """A job on a region of a file."""

    path: FullPath
    start: float = Field(0, ge=0, le=LATEST, description="Where the region starts in the source, in seconds.")
    end: float | None = Field(None, gt=0, le=LATEST, description="Where it ends; by default, with the source.")

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.end is not None and self.end <= self.start:
            raise ValueError(f"The region's end ({self.end:g} s) must come after its start ({self.start:g} s)")
        return self


class Variations(Checked):
    """What every request that draws its takes by chance has, and its presets may set."""

    seed: int | None = Field(None, ge=0, le=MOST_SEED, description="The first take's seed; each further take adds 1.")
    takes: int = Field(1, ge=1, le=MOST_TAKES, description="How many different takes to make.")


class Controls(Checked):
    """What steers the piano, in a continuation and in a session alike."""

    temperature: float = Field(1.0, ge=0.1, le=2, description="Lower is safer, higher is more adventurous.")
    style: Annotated[Literal["any", "classical", "pop"], BeforeValidator(_folded)] = Field(
        "any", description="any, classical or pop."
    )
    density: float | None = Field(None, ge=0.5, le=30, description="Notes a second; by default, the prompt's.")
    loudness: float = Field(0, ge=-60, le=60, description="MIDI velocity above the prompt's.")
    register: float = Field(0, ge=-24, le=24, description="Semitones above the prompt's register.")
    key: Annotated[Name, AfterValidator(_key)] | None = Field(
        None, description="Keep to a scale, such as 'E major'; by default, lean to the prompt's notes."
    )
    bpm: float | None = Field(None, ge=20, le=300, description="Play on a sixteenth-note grid at this tempo.")
    grid: float = Field(1, ge=0, le=1, description="The grid's strength.")
    downbeat: float = Field(0, ge=-1e6, le=1e6, description="Seconds from the take's start, or from now, to a beat.")
    piano: Annotated[Name, BeforeValidator(_folded)] | None = Field(
        None, description="One of `nexttake pianos`; by default, the nearest to the prompt."
    )
    composer: Annotated[Name, BeforeValidator(_folded)] | None = Field(
        None, description="One that you have taught with `nexttake train composer --name`."
    )
    room: float = Field(0, ge=-40, le=20, description="Decibels more reverberation than the prompt has.")
    ending: float | None = Field(
        None, ge=1, le=120, description="Wind down to a last chord over the take's last, or the next, so many seconds."
    )


class ContinueOptions(Controls, Variations):
    pass


class Continue(ContinueOptions, FileJob):
    """Continue the piano in an audio or MIDI file."""

    name = "continue"
    seconds: float = Field(ge=0.01, le=MOST_SECONDS, description="The take's length.")
    preset: PresetName = None


class EditOptions(Variations):
    seed: int | None = Field(
        0, ge=0, le=MOST_SEED, description="0 is the method's own result, others add noise; each further take adds 1."
    )
    stem: Words = ""
    target: Words = ""
    prior: Annotated[Literal["demucs", "unmix", "dsp"], BeforeValidator(_folded)] = Field(
        "demucs", description="What separates the stem: demucs, unmix, or dsp, which is crude but needs no download."
    )
    stem_file: FullPath | None = Field(None, description="The stem as a file that starts with the mix; best by far.")
    prompt: Words | None = Field(None, description="The whole prompt, in place of the built one. It names the target.")
    source_prompt: Words | None = Field(None, description="A description of the source, for inversion.")
    focus: Annotated[Literal["mix", "stem"], BeforeValidator(_folded)] = Field(
        "mix", description="What the model hears: mix, or stem, which leaves it no other tune to follow."
    )
    output: Annotated[Literal["swap", "mix"], BeforeValidator(_folded)] = Field(
        "swap", description="swap keeps your accompaniment; mix is the model's whole output, mono and below 8 kHz."
    )
    steps: int = Field(100, ge=1, le=250, description="Diffusion steps. Time is proportional to them.")
    strength: float = Field(2.5, ge=0, le=10, description="How hard the target is pressed where the stem sounds.")
    guidance: float = Field(3.5, ge=0, le=15, description="Classifier-free guidance.")
    schedule: Annotated[Literal["constant", "linear", "cosine"], BeforeValidator(_folded)] = Field(
        "constant", description="How the strength falls over the steps: constant, linear or cosine."
    )
    mask: Annotated[Literal["irm", "norm"], BeforeValidator(_folded)] = Field(
        "irm", description="The acoustic prior: irm, the ideal ratio mask, or norm, the stem's scaled level."
    )
    blocks: Annotated[str, AfterValidator(_blocks)] = Field(
        "down", description="The UNet's calibrated blocks: any of down, mid and up, with commas."
    )


class Edit(EditOptions, FileJob):
    """Change one instrument of a mix. An empty stem or target is taken from the preset."""

    name = "edit"
    stem: Words = Field(description="vocals, drums, bass, another instrument's name, or all for a lone track.")
    target: Words = Field(description="The new instrument, such as 'a smooth violin'.")
    extent: Annotated[Literal["region", "file"], BeforeValidator(_folded)] = Field(
        "region", description="How long the take is: region, or file, with the edit spliced into the whole source."
    )
    preset: PresetName = None


class Transcribe(FileJob):
    """Write the piano notes heard in an audio file as MIDI."""

    name, suffixes = "transcribe", (".mid", ".midi")


class OfSession(Message):
    """Its address is /nexttake/session/NAME/ and then its name."""

    session: SessionName = ""


class SessionJob(OfSession, Job):
    seed: int | None = Field(None, ge=0, le=MOST_SEED, description="From here on, another future.")


class Listen(SessionJob, FileJob):
    """Feed audio or MIDI into the session, which is opened if it is new."""

    name = "session/listen"


class Next(SessionJob):
    """The next stretch, as a take that joins the last one."""

    name = "session/next"
    seconds: float = Field(ge=0.01, le=MOST_SECONDS, description="The stretch's length.")
    again: Switch = Field(0, description="1 replaces the last stretch.")


class Rewind(SessionJob):
    """Go back to the start of an earlier stretch."""

    name = "session/rewind"
    stretches: int = Field(ge=1, description="How many to take back.")


class Fork(SessionJob):
    """Copy the session under a new name."""

    name = "session/fork"
    new_name: SessionName


class Play(SessionJob):
    """Play through the sound device until `stop`. What was played is the job's take."""

    name = "session/play"
    output: Name | None = Field(None, description="Part of a sound device's name; by default, the system's.")
    notes: Switch = Field(0, description="1 sends the session's notes back as they sound.")
    midi_in: Name | None = Field(None, description="Part of the name of a MIDI port to listen to.")
    midi_out: Name | None = Field(None, description="Part of the name of a MIDI port to play on.")
    wait: Switch = Field(0, description="1 starts by listening instead of playing.")


class Gesture(OfSession, Request):
    """Acts at once, and is answered only if it is refused."""


class Note(Gesture):
    """A key played into the session; velocity 0 releases it. The session yields to the player."""

    name = "session/note"
    key: int = Field(ge=0, le=127)
    velocity: int = Field(ge=0, le=127)
    age: float = Field(0, ge=0, le=60, description="How many seconds ago it happened.")


class Pedal(Gesture):
    """The sustain pedal, down from 64."""

    name = "session/pedal"
    value: int = Field(ge=0, le=127)
    age: float = Field(0, ge=0, le=60, description="How many seconds ago it happened.")


class TakeOver(Gesture):
    """The playing session takes over from the player."""

    name = "session/takeover"


class Rest(Gesture):
    """The playing session falls silent, and listens."""

    name = "session/rest"


class StopPlaying(Gesture):
    """End `play`."""

    name = "session/stop"


class Close(Gesture):
    """End `play`, and drop the session from memory. It stays saved."""

    name = "session/close"


class SessionControls(Controls):
    pause: float = Field(
        1.5, ge=0, le=60, description="Seconds of the player's silence before it takes over; 0, never."
    )


class Control(Gesture):
    """One address for each control. `off` restores its default."""

    name = "session/CONTROL"
    value: float | str
    control: str = ""

    @model_validator(mode="after")
    def _valid(self) -> Self:
        self.applied(SessionControls())
        return self

    def applied(self, controls: SessionControls) -> SessionControls:
        values = controls.model_dump(exclude={self.control})
        off = self.value == "off" or (self.value in (0, "0") and self.control in ("density", "bpm", "ending"))
        return SessionControls.checked(values if off else values | {self.control: self.value})


class Reply(Message):
    model_config = ConfigDict(extra="ignore")  # a later daemon may add pairs


class Pong(Reply):
    """The answer to `ping`."""

    name = "pong"
    version: str
    device: str


class State(Reply):
    """The answer to `status` and `stop`. The device is `starting` for the daemon's first moments."""

    name = "state"
    version: str
    device: str
    pid: int
    running: int
    queued: int
    details: str | None = None


class Preset(Reply):
    """One for each preset, in answer to `presets`, with the request that it suits."""

    name = "preset"
    preset: str
    request: str
    description: str
    stem: str | None = None
    target: str | None = None


class JobReply(Reply):
    id: str


class Accepted(JobReply):
    """The job is on disk. `place` counts the jobs before it."""

    name = "accepted"
    place: int


class Progress(JobReply):
    """`fraction` goes from 0 to 1 over the whole job. `left` is an estimate, in seconds.

    `play` adds its `buffer` in seconds and its `underruns`, and the seconds from the last takeover or control until
    a note was `decided` and until that could have `sounded`.
    """

    name = "progress"
    fraction: float
    stage: str
    left: int | None = None
    buffer: float | None = None
    underruns: int | None = None
    decided: float | None = None
    sounded: float | None = None


class Take(JobReply):
    """A finished file. `index` counts from 0. `melody`, up to 1, is how well an edit follows the old stem's tune."""

    name = "take"
    index: int
    path: str
    midi: str | None = None
    part: str | None = None
    seed: int | None = None
    melody: float | None = None


class Played(OfSession, Reply):
    """A note of a session that plays with `notes 1`."""

    name = "session/note"
    key: int
    velocity: int


class Done(JobReply):
    """The job has ended, and all its takes were announced."""

    name = "done"


class Error(JobReply):
    """The job or request has ended in failure. The id is empty if the request had none."""

    name = "error"
    code: Code
    message: str

    @classmethod
    def of(cls, job_id: str, error: NexttakeError) -> Self:
        return cls(id=job_id, code=error.code, message=error.message)


JOBS: dict[str, type[Job]] = {k.name: k for k in (Continue, Edit, Transcribe, Listen, Next, Rewind, Fork, Play)}
REQUESTS: dict[str, type[Request]] = JOBS | {
    kind.name: kind
    for kind in (
        Note,
        Pedal,
        TakeOver,
        Rest,
        Control,
        StopPlaying,
        Close,
        Repeat,
        Cancel,
        ListPresets,
        Ping,
        Status,
        Stop,
    )
}
REPLIES: dict[str, type[Reply]] = {
    k.name: k for k in (Accepted, Progress, Take, Done, Error, Played, Preset, Pong, State)
}
PRESET_OPTIONS: dict[str, type[Variations]] = {Continue.name: ContinueOptions, Edit.name: EditOptions}
