"""`nexttake models`, against a hub on loopback."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon import models
from support import run


@pytest.fixture
def hub(base_settings, monkeypatch):
    """Serves the tiny checkpoint, and a pickle that must not be fetched. `hub.asked` has each (path, range)."""
    root = Path(base_settings.edit_model)
    files = {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*.*")} | {"unet/a.bin": b"x"}
    siblings = [
        {
            "rfilename": name,
            "size": len(data),
            "lfs": {"size": 0, "pointerSize": 0, "sha256": hashlib.sha256(data).hexdigest()},
        }
        for name, data in files.items()
    ]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append((self.path, span := self.headers.get("Range")))
            listing = json.dumps({"id": "a/b", "sha": "f" * 40, "siblings": siblings}).encode()
            body = listing if self.path.startswith("/api") else files[self.path.split("/", 5)[5]]
            body = body[int(span[6:].rstrip("-")) :] if span else body
            self.send_response(206 if span else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.files = [], files
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def settings(fresh):
    return fresh.settings.model_copy(update={"edit_model": ""})


def test_download_resumes_at_the_pinned_revision_and_check_finds_damage(hub, settings):
    place, name = models.folder(models.AUDIOLDM2, settings), "vocoder/model.safetensors"
    (place / "vocoder").mkdir(parents=True)
    (place / "vocoder/.model.safetensors.part").write_bytes(hub.files[name][:999])
    assert "not installed" in run(settings, "models").stdout.splitlines()[0]
    assert run(settings, "models", "download", "audioldm2").stdout == f"{place}\n"
    assert models.AUDIOLDM2.revision in hub.asked[0][0]
    assert [span for path, span in hub.asked if span] == ["bytes=999-"]
    assert (place / name).read_bytes() == hub.files[name]
    assert not list(place.rglob("*.bin"))
    assert run(settings, "models", "check").stdout == "audioldm2: intact\ndemucs: intact\n"

    (place / name).write_bytes(hub.files[name][:-1] + b"?")
    assert f"{name} is damaged" in run(settings, "models", "check").stderr
    hub.asked.clear()
    run(settings, "models", "download")
    assert len(hub.asked) == 2
    assert run(settings, "models", "check").returncode == 0


def test_a_damaged_download_is_not_installed(hub, settings):
    hub.files["vae/config.json"] = hub.files["vae/config.json"][::-1]
    assert "arrived damaged" in run(settings, "models", "download").stderr
    assert not models.is_installed(models.AUDIOLDM2, settings)


def test_no_network(hub, settings):
    hub.shutdown()
    hub.server_close()
    done = run(settings, "models", "download")
    assert (done.returncode, "check the network" in done.stderr, "Traceback" in done.stderr) == (1, True, False)


def test_no_space(settings, monkeypatch):
    huge = models.File("a", "", 2 * shutil.disk_usage(settings.home).total, "")
    monkeypatch.setattr(models, "_listing", lambda *arguments: [huge])
    with pytest.raises(NexttakeError, match="more free space"):
        models.download(models.AUDIOLDM2, settings)


def test_an_incomplete_folder_is_named(settings, tmp_path):
    with pytest.raises(NexttakeError, match=r"lacks language_model/config\.json; point NEXTTAKE_EDIT_MODEL"):
        models.located(models.AUDIOLDM2, settings.model_copy(update={"edit_model": str(tmp_path)}))
