"""Every accepted job ends exactly once, whatever is killed, filled or deleted. LONG=1 runs the long forms."""

import itertools
import os
import random
import shutil
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile

from nexttake.bridge.client import new_id
from nexttake.bridge.protocol import (
    Close,
    Continue,
    Done,
    Edit,
    Error,
    Fork,
    Listen,
    Next,
    Progress,
    Rewind,
    Take,
    Transcribe,
)
from nexttake.daemon.audio import midi
from nexttake.daemon.audio.destination import publish
from nexttake.daemon.audio.notes import notes_of
from nexttake.daemon.research.rig import own_daemon, worker_of, workers_of
from nexttake.daemon.service.journal import Journal
from nexttake.daemon.service.ledger import Ledger
from nexttake.daemon.sessions.store import Store
from nexttake.daemon.workers.work import FILE_KEYS
from support import LONG, RATE, eventually, frozen, gone, mix_and_stem, no_room, on_linux, read, submit


def mixed_jobs(count, prompt, song, out):
    chance, jobs = random.Random(0), []
    (notes := out / "notes.mid").write_bytes(midi.encoded(notes_of(np.arange(9) / 4, 0.3, range(60, 69), 70), 3, ""))
    for number in range(count):
        common, session = {"id": f"job {number}", "out": str(out / f"{number}.wav")}, f"s{number // 25}"
        stepping = common | {"session": session, "seed": number}
        if number % 25 == 0:
            jobs.append(Listen(path=str(prompt), **stepping))
        elif number % 25 == 14:
            jobs.append(Rewind(stretches=1, **stepping))
        elif number % 25 == 19:
            jobs.append(Fork(new_name=f"fork {number}", **stepping))
        elif number % 5 == 1:
            jobs.append(Next(seconds=chance.uniform(1, 6), **stepping))
        elif number % 25 == 2 and LONG:
            jobs.append(Edit(path=str(song), stem="all", target="violin", steps=2, takes=2, **common))
        elif number % 5 == 3:
            jobs.append(Transcribe(path=str(prompt), **common | {"out": str(out / f"{number}.mid")}))
        else:
            path, takes = str(chance.choice([prompt, notes])), chance.randint(1, 3)
            jobs.append(Continue(path=path, seconds=chance.uniform(1, 8), takes=takes, seed=number, **common))
    return jobs


def outcomes(client):
    with closing(Journal(client.settings.journal)) as journal:
        return {entry.request.id: journal.replies(entry.request.id) for entry in journal.latest(10**6)}


def files_of(take):
    return list(dict.fromkeys(Path(path) for key in FILE_KEYS if (path := getattr(take, key))))


def kill_something(client, chance):
    state = client.status()
    lanes = [worker for lane in ("piano", "live", "edit") for worker in workers_of(client, lane) if "pid" in worker]
    victims = [worker["pid"] for worker in lanes if worker["state"] != "idle" or chance.random() < 0.2]
    pid = chance.choice(victims) if victims and chance.random() < 0.6 else state.pid
    time.sleep(chance.uniform(0, 0.05))
    with suppress(psutil.NoSuchProcess):
        (victim := psutil.Process(pid)).kill()
        eventually(lambda: gone(victim))
    return "daemon" if pid == state.pid else "worker"


def test_random_kills_lose_double_and_damage_nothing(daemon, fresh, prompt, song, tmp_path):
    (count, kills), chance, killed = (500, 110) if LONG else (25, 5), random.Random(1), Counter()
    (calm := tmp_path / "calm").mkdir(), (stormy := tmp_path / "stormy").mkdir()
    with own_daemon(daemon.settings) as undisturbed:
        expected = {job.id: undisturbed.takes(job) for job in mixed_jobs(count, prompt, song, calm)}
        sessions = {record.name: record.end for record in Store(undisturbed.settings.sessions).all()}

    jobs = mixed_jobs(count, prompt, song, stormy)
    for batch in np.array_split(range(count), kills):
        fresh.start()
        for number in [*batch, chance.randint(0, batch[-1])]:  # with a repeated datagram
            submit(fresh, jobs[number])
        if chance.random() < 0.85:  # otherwise it may well be loading
            eventually(lambda: (state := fresh.status()).queued < 4 or not state.running + state.queued)
        killed[kill_something(fresh, chance)] += 1
    fresh.start()
    eventually(lambda: not (state := fresh.status()).running + state.queued, 600)

    ended, failed, announced = outcomes(fresh), 0, {stormy / "notes.mid"}
    assert ended.keys() == expected.keys()
    spoiled = set()  # a step that failed changes the rest of its session
    for job in jobs:
        *takes, last = ended[job.id]
        assert [take.index for take in takes] == list(range(len(takes)))
        announced |= {path for take in takes for path in files_of(take)}
        if getattr(job, "session", None) in spoiled:
            continue
        if isinstance(last, Error):
            assert "died (exit code" in last.message
            failed += 1
            spoiled |= {job.session} if hasattr(job, "session") else set()
        else:
            assert (type(last), len(takes)) == (Done, len(expected[job.id]))
        for take, reference in zip(takes, expected[job.id], strict=False):
            for path, wanted in zip(files_of(take), files_of(reference), strict=True):
                assert path.name == wanted.name
                if path.suffix == ".mid":
                    assert path.read_bytes() == wanted.read_bytes()
                else:
                    np.testing.assert_allclose(read(path)[0], read(wanted)[0], atol=1e-5)
    assert set(stormy.iterdir()) == announced
    assert spoiled or {record.name: record.end for record in Store(fresh.settings.sessions).all()} == sessions
    print(f"\n{count} jobs, {len(announced) - 1} files, kills {dict(killed)}; {failed} were hit twice and failed")
    assert failed <= (count // 20 if LONG else killed["worker"] // 2)


class Killed(BaseException):
    pass


def test_a_kill_between_any_two_steps_of_publishing(base_settings, prompt, tmp_path, monkeypatch):
    for fatal in itertools.count():
        (home := tmp_path / str(fatal)).mkdir(), (out := home / "out").mkdir()
        settings, steps = base_settings.model_copy(update={"home": home}), itertools.count()
        request = Continue(id="a", path=str(prompt), seconds=1, out=str(out))

        def attempt(ledger, job):
            if not (work := ledger.begin(job)).first_take:
                for suffix in (".wav", ".mid"):
                    with work.destination.writing(suffix) as file:
                        file.write(suffix.encode())
                ledger.tell(work.drafted(0, 0, {"path": ".wav", "midi": ".mid"}))
            ledger.tell(Done(id="a"))

        def mortal(function, fatal=fatal, steps=steps):
            def step(*arguments, **options):
                if next(steps) >= fatal:
                    raise Killed
                return function(*arguments, **options)

            return step

        with closing(Journal(settings.journal)) as journal, monkeypatch.context() as patch, suppress(Killed):
            job = (ledger := Ledger(settings, journal, print)).accept(request, request, {}, ("127.0.0.1", 1))
            for owner, name in [(os, "link"), (os, "unlink"), (os, "fsync"), (Journal, "note")]:
                patch.setattr(owner, name, mortal(getattr(owner, name)))
            attempt(ledger, job)
        with closing(Journal(settings.journal)) as journal:
            for job in (left := (ledger := Ledger(settings, journal, print)).recover()):
                attempt(ledger, job)
            assert [type(reply) for reply in journal.replies("a")] == [Take, Done]
        assert {path.name: path.read_text()[1:] for path in out.iterdir()} == {
            "prompt-take-1.wav": "wav",
            "prompt-take-1.mid": "mid",
        }
        if not left:
            break
    assert fatal >= 8


def test_a_disk_without_hard_links_gets_its_takes_and_keeps_its_files(tmp_path, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    for name in "abc":
        (tmp_path / name).write_text(name)
    with pytest.raises(FileExistsError):
        publish({tmp_path / "a": tmp_path / "c", tmp_path / "b": tmp_path / "new"})
    publish({tmp_path / "a": tmp_path / "new"})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"new": "a", "b": "b", "c": "c"}


def test_sources_that_change_and_folders_that_go_while_a_job_waits(daemon, osc, prompt, tmp_path):
    ids = {name: new_id() for name in ("running", "changed", "vanished", "homeless")}
    (tmp_path / "out").mkdir()
    for name in ids:
        (tmp_path / name).mkdir()
        out = tmp_path / ("out" if name == "homeless" else name)
        osc.send("continue", ids[name], shutil.copy(prompt, tmp_path / name), 3600, "out", out)
    osc.until_playing()
    soundfile.write(tmp_path / "changed/prompt.wav", read(prompt)[0][::-1], RATE, "FLOAT")
    (tmp_path / "vanished/prompt.wav").unlink()
    (tmp_path / "out").rmdir()
    daemon.cancel(ids["running"])
    errors = [osc.until("done", "error")[-1] for _ in ids]
    for error, said in zip(errors, ["cancelled", "changed after", "does not exist", "folder that exists"], strict=True):
        assert said in error[3]
    with frozen(worker_of(daemon)):
        osc.send("continue", new_id(), prompt, 1, "out", tmp_path / "vanished")
        eventually(lambda: daemon.status().running)
        shutil.rmtree(tmp_path / "vanished")
    assert "No such file" in osc.until("done", "error")[-1][3]


@on_linux
def test_a_full_disk(daemon, osc, prompt):
    osc.ask("transcribe", new_id(), prompt, "out", prompt.with_name("warm.mid"))
    with no_room(worker_of(daemon), 100_000):
        assert "check the disk" in osc.ask("continue", new_id(), prompt, 5)[-1][3]
    assert len(list(prompt.parent.iterdir())) == 2

    with ExitStack() as disk:
        with frozen(worker_of(daemon)):
            osc.send("continue", job := new_id(), prompt, 1)
            eventually(lambda: daemon.status().running)
            disk.enter_context(no_room(psutil.Process(daemon.status().pid), 1))
        eventually(lambda: workers_of(daemon, "piano")[0]["state"] == "idle")
        assert "Cannot write" in osc.ask("continue", new_id(), prompt, 1)[-1][3]
        osc.send("job", job)
        assert osc.until("progress")[-1][3] == "disk full"
        assert not list(prompt.parent.glob("prompt-take*"))  # what the journal does not know has no name yet
    assert [reply[0] for reply in osc.until("done", "error")] == ["take", "done"]
    assert len(list(prompt.parent.iterdir())) == 4


def test_an_edit_resumes_and_spreads_and_its_idle_workers_leave(daemon, tmp_path):
    soundfile.write(mix := tmp_path / "mix.wav", mix_and_stem(21)[0], RATE)
    job = Edit(id=new_id(), path=str(mix), stem="all", target="violin", steps=2, output="mix")
    (expected,) = daemon.takes(job)
    with own_daemon(daemon.settings, device="cpu,cpu", cache=tmp_path / "cache") as client:
        parts, replies = client.settings.home / "parts", client.run(job)
        next(reply for reply in replies if isinstance(reply, Progress) and any(parts.glob("*/*[!t]")))
        assert len(workers_of(client, "edit")) == 2
        (process := psutil.Process(client.status().pid)).kill()
        eventually(lambda: gone(process))
        finished = {path: path.stat().st_mtime_ns for path in parts.glob("*/*[!t]")}
        client.settings = client.settings.model_copy(update={"idle_minutes": 0.03})
        for _ in client.run(job):
            with suppress(FileNotFoundError):  # the job has ended
                assert {path: path.stat().st_mtime_ns for path in finished} == finished
        np.testing.assert_allclose(read(client.takes(job)[0].path)[0], read(expected.path)[0], atol=1e-4)
        assert not any(parts.iterdir())
        eventually(lambda: not workers_of(client, "edit"))


def test_a_soak_leaves_memory_and_handles_flat(daemon, prompt, tmp_path):
    """A worker's heap swings by 40 MB from job to job, so the late floor is held against the early ceiling."""
    (count, settled), marks = (5000, 1000) if LONG else (90, 45), []
    (notes := tmp_path / "notes.mid").write_bytes(midi.encoded(notes_of([0, 0.3], 0.2, [60, 64], 70), 1, ""))
    for number in range(count):
        if number % 5 == 0:
            daemon.takes(Listen(id=new_id(), session=(name := f"soak {number // 5}"), path=str(notes)))
            daemon.send(Close(session=name))
        else:
            daemon.takes(Continue(id=new_id(), path=str(prompt if number % 5 == 1 else notes), end=1, seconds=0.2))
        if number % 5 == 4:
            processes = psutil.Process(daemon.status().pid), worker_of(daemon), worker_of(daemon, "live")
            handles = [getattr(process, "num_handles" if psutil.WINDOWS else "num_fds")() for process in processes]
            marks.append(
                [[p.memory_info().rss / 1e6 for p in processes], handles, [p.num_threads() for p in processes]]
            )
    early, late = np.max(marks[: settled // 5], 0), np.min(marks[-5:], 0)
    print(
        f"\nMB, handles and threads of daemon, piano and live worker\nto job {settled}:\n{early}\nat the end:\n{late}"
    )
    assert (late - early <= [[5, 30, 30], [0] * 3, [0] * 3]).all()
