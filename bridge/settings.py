"""Settings, from flags, then NEXTTAKE_* variables, then config.toml in the home folder."""

import os
import re
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Annotated, Any, Self

import platformdirs
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from nexttake.bridge.checked import explained
from nexttake.bridge.errors import NexttakeError

ENVIRONMENT_PREFIX, CONFIG = "NEXTTAKE_", "config.toml"
LOOPBACK = IPv4Address("127.0.0.1")
Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


def _hub_id_or_folder(text: str) -> str:
    """A folder is made absolute, since the daemon has another working folder than its client."""
    if not text or (re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text) and not Path(text).is_dir()):
        return text
    return str(Path(text).expanduser().absolute())


def _devices(text: str) -> str:
    names = re.split(r"\s*,\s*", text.strip().lower())
    if names != ["auto"] and not all(re.fullmatch(r"cpu|mps|cuda(:\d{1,2})?", name) for name in names):
        raise ValueError("it should be auto, cpu, mps, cuda, or a list such as cuda:0,cuda:2")
    return ",".join(names)


def _items(value: Any) -> Any:
    """A variable holds a list as PATH does."""
    return [item.strip() for item in value.split(os.pathsep) if item.strip()] if isinstance(value, str) else value


def _as_variable(value: Any) -> str:
    return os.pathsep.join(map(str, value)) if isinstance(value, tuple) else "" if value is None else str(value)


Weights = Annotated[str, AfterValidator(_hub_id_or_folder)]


def read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise NexttakeError(f"{path} is not UTF-8 text; save it again as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise NexttakeError(
            f'{path} is not valid TOML: {str(error)[:200]}; write lines such as name = "text" or name = 0.5.'
        ) from None
    except OSError as error:
        raise NexttakeError(f"Cannot read {path} ({error.strerror}); check its permissions.") from None


def private(folder: Path) -> Path:
    """Made if need be, and closed to other users."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder


def private_file(path: Path) -> Path:
    if not path.exists():  # closing a file drops this process's locks on it
        path.touch(0o600)
    path.chmod(0o600)
    return path


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    home: Folder = platformdirs.user_data_path("nexttake", appauthor=False)
    cache: Folder = platformdirs.user_cache_path("nexttake", appauthor=False)
    port: int = Field(9770, ge=1, le=65535)
    device: Annotated[str, AfterValidator(_devices)] = "auto"
    cache_gb: float = Field(5, ge=0, allow_inf_nan=False)
    edit_model: Weights = ""
    demucs_model: Weights = ""
    unmix_model: Weights = ""
    piano_weights: Folder | None = None
    idle_minutes: float = Field(15, gt=0)
    hang_seconds: float = Field(300, ge=1)
    keep_jobs: int = Field(100_000, ge=100)
    cluster: str = ""
    host: IPv4Address = LOOPBACK
    senders: Annotated[tuple[IPv4Network, ...], BeforeValidator(_items)] = ()
    folders: Annotated[tuple[Folder, ...], BeforeValidator(_items)] = ()
    token: str = Field("", max_length=256, repr=False)

    @classmethod
    def load(cls, **flags: Any) -> Self:
        where = f" (from a flag or a {ENVIRONMENT_PREFIX} variable)"
        try:
            variables = {name: os.environ.get(ENVIRONMENT_PREFIX + name.upper()) or None for name in cls.model_fields}
            given = cls(**{name: value for name, value in [*variables.items(), *flags.items()] if value is not None})
            config = given.home / CONFIG
            if not config.is_file():
                return given
            where = f" in {config}"
            values = read_toml(config)
            if "home" in values:
                raise NexttakeError(f"{config} cannot move the home folder that holds it; set NEXTTAKE_HOME instead.")
            return cls(**values | given.model_dump(include=given.model_fields_set | {"home"}))
        except ValidationError as error:
            raise explained(error, cls, where) from None

    def environment(self) -> dict[str, str]:
        return {ENVIRONMENT_PREFIX + name.upper(): _as_variable(value) for name, value in self}

    def overrides(self) -> dict[str, str]:
        """The variables for what was set, less the token and what config.toml sets: they stay in the user's hands."""
        filed = read_toml(config) if (config := self.home / CONFIG).is_file() else {}
        names = {ENVIRONMENT_PREFIX + name.upper() for name in self.model_fields_set - {"token", *filed} | {"home"}}
        return {name: value for name, value in self.environment().items() if name in names}

    def make_home(self) -> Path:
        """A folder that was there already keeps its permissions, so what is made inside it is `private` too."""
        try:
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise NexttakeError(f"Cannot make {self.home} ({error.strerror}); set NEXTTAKE_HOME.") from None
        return self.home

    @property
    def presets(self) -> Path:
        return self.home / "presets"

    @property
    def pianos(self) -> Path:
        return self.home / "pianos"

    @property
    def piano_cache(self) -> Path:
        return self.cache / "pianos"

    @property
    def composers(self) -> Path:
        return self.home / "composers"

    @property
    def sessions(self) -> Path:
        return self.home / "sessions"

    @property
    def takes(self) -> Path:
        return self.home / "takes"

    @property
    def spool(self) -> Path:
        return self.home / "spool"

    @property
    def journal(self) -> Path:
        return self.home / "journal.sqlite"

    @property
    def log(self) -> Path:
        return self.home / "daemon.log"
