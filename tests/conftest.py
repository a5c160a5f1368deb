import getpass
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import hypothesis
import pytest
import soundfile
import torch
from filelock import FileLock, Timeout

from checkpoints import write_audioldm2, write_demucs
from nexttake.bridge.settings import Settings
from nexttake.daemon.pco_mamba.engine import Engine
from nexttake.daemon.research.rig import own_daemon
from support import PHRASE, RATE, Osc, mix_and_stem

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")
for name in [name for name in os.environ if name.startswith("NEXTTAKE_")]:
    del os.environ[name]
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it, as would its children


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def base_settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp
    weights = {"edit_model": write_audioldm2(folder("audioldm2")), "demucs_model": write_demucs(folder("demucs"))}
    return Settings(home=folder("home"), cache=folder("cache"), device="cpu", **{k: str(v) for k, v in weights.items()})


@pytest.fixture(scope="session")
def engine(base_settings):
    return Engine(torch.device("cpu"), base_settings.cache / "pianos")


@pytest.fixture(scope="session")
def daemon(base_settings):
    """A client of a running daemon that tests share."""
    with own_daemon(base_settings) as client:
        client.start()
        yield client


@pytest.fixture
def fresh(base_settings):
    """A client with a home and a port of its own, whose daemon has not been started."""
    with own_daemon(base_settings) as client:
        yield client


@pytest.fixture(scope="session")
def jack_name():
    """The first that no other test process has. Of JACK's eight slots, a dead server's is freed only by its name."""
    for number in itertools.count():
        name = f"nexttake-{getpass.getuser()}-{number}"
        with suppress(Timeout), FileLock(Path(tempfile.gettempdir(), f"{name}.lock"), timeout=0):
            yield name
            return


@pytest.fixture(scope="session")
def jack_daemon(base_settings, jack_name):
    if not shutil.which("jackd"):
        pytest.skip("jackd is not installed")
    settings = {"JACK_DEFAULT_SERVER": jack_name, "JACK_NO_START_SERVER": "1", "JACK_NO_AUDIO_RESERVATION": "1"}
    arguments = ["jackd", "-n", jack_name, "-r", "-d", "dummy", "-r", "48000", "-p", "512"]
    environment = settings | {"MIDO_BACKEND": "mido.backends.rtmidi/UNIX_JACK"}
    with subprocess.Popen(arguments, env=os.environ | settings) as server, own_daemon(base_settings) as client:
        subprocess.run(["jack_wait", "-w", "-t", "20"], env=os.environ | settings, check=True)
        with mock.patch.dict(os.environ, environment):
            client.start()
        client.environment = environment
        yield client
        client.stop()
        server.terminate()


@pytest.fixture
def jack(request):
    """A client of a daemon whose sound device and MIDI ports are those of a JACK server with the dummy driver.

    Test processes take turns: JACK names a client's socket without its server, so two PortAudios would share one.
    """
    with FileLock(Path(tempfile.gettempdir(), f"nexttake-{getpass.getuser()}-jack.lock")):
        yield request.getfixturevalue("jack_daemon")


@pytest.fixture
def within_jack(jack):
    """Processes that the test starts find that server too."""
    with mock.patch.dict(os.environ, jack.environment):
        yield


@pytest.fixture
def connect():
    clients = []
    yield lambda client: clients.append(Osc(client.settings.port)) or clients[-1]
    for client in clients:
        client.link.close()


@pytest.fixture
def osc(daemon, connect):
    return connect(daemon)


@pytest.fixture
def prompt(tmp_path):
    path = tmp_path / "prompt.wav"
    soundfile.write(path, PHRASE[: 4 * RATE], RATE, "FLOAT")
    return path


@pytest.fixture
def song(tmp_path):
    """A mix, and beside it the file of its stem: a tune on the left that rests for the first and last second."""
    for name, audio in zip(("mix", "stem"), mix_and_stem(4), strict=True):
        soundfile.write(tmp_path / f"{name}.wav", audio, RATE, "FLOAT")
    return tmp_path / "mix.wav"
