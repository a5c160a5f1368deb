import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Continue, Done, Take
from nexttake.daemon.service.journal import Journal


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_journal_opens_whole(tmp_path, version):
    with closing(sqlite3.connect(tmp_path / "journal")) as db:
        db.executescript(Path(__file__).with_name(f"journal-{version}.sql").read_text())
    with closing(Journal(tmp_path / "journal")) as journal:
        assert [entry.state for entry in journal.latest(9)] == ["done", "failed", "queued"]
        take = Take(id="a", index=0, path="/music/a-take-1.wav", midi="/music/a-take-1.mid", seed=7)
        assert journal.replies("a") == [take, Done(id="a")]
        (waiting,) = journal.unfinished()
    assert (waiting.request.key, waiting.request.seed, waiting.sender) == ("E major", 9, ("127.0.0.1", 9000))


def test_a_newer_journal_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "journal")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(NexttakeError, match="newer nexttake"):
        Journal(tmp_path / "journal")


def test_old_jobs_are_forgotten_but_never_an_unfinished_one(tmp_path):
    with closing(Journal(tmp_path / "journal", keep=100)) as journal:
        for number in range(256):
            job = Continue(id=str(number), path="/a.wav", seconds=1)
            journal.add(job, job, ("127.0.0.1", 1), {})
            if number != 3:
                journal.note(Done(id=job.id), 0, {})
        assert [int(entry.request.id) for entry in journal.latest(999)] == [3, *range(156, 256)]
        assert (journal.replies("155"), journal.replies("156")) == ([], [Done(id="156")])
