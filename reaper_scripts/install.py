"""Copies the scripts into REAPER's resource folder, and tells them how to reach this installation's daemon."""

import codecs
import hashlib
import re
import shutil
import sys
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

import platformdirs

from nexttake.bridge import VERSION
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.settings import Settings

SOURCE = Path(__file__).parent
# REAPER runs Scripts/__startup.lua when it starts.
STARTUP_LINE = b'pcall(dofile, reaper.GetResourcePath() .. "/Scripts/nexttake/register.lua") -- nexttake\n'
OWN_FILES = ("nexttake - *.lua", "lib/*.lua", "register.lua", "installation.txt", "start.py")
STARTER = '''"""Starts the daemon for the REAPER actions. Written by `nexttake install-reaper`."""
import os

os.environ.update({environment!a})
try:
    from nexttake.bridge.client import Client

    Client().start()
except Exception as error:
    with open({report!a}, "w", encoding="utf-8") as file:
        file.write(str(error))
'''


def default_resource_folder() -> Path:
    return platformdirs.user_config_path("REAPER", appauthor=False, roaming=True)


def scripts() -> list[str]:
    return sorted(path.relative_to(SOURCE).as_posix() for path in SOURCE.rglob("*.lua"))


def _target(resource: Path) -> Path:
    if not (resource / "reaper.ini").exists() and not (resource / "REAPER.ini").exists():
        cure = "give --resource-dir the folder that Options > Show REAPER resource path opens"
        raise NexttakeError(f"{resource} is not REAPER's resource folder, since it has no reaper.ini; {cure}.")
    return resource / "Scripts" / "nexttake"


def _set_startup(path: Path, line: bytes) -> None:
    """The line goes first, since the user's own script may end in `return`. Every other byte stays."""
    text = path.read_bytes() if path.exists() else b""
    mark = codecs.BOM_UTF8 if text.startswith(codecs.BOM_UTF8) else b""
    theirs = re.sub(re.escape(STARTUP_LINE.strip()) + rb"\r?\n?", b"", text.removeprefix(mark))
    if not line + theirs:
        path.unlink(missing_ok=True)
    elif mark + line + theirs != text:
        (draft := path.with_name("__startup.nexttake")).write_bytes(mark + line + theirs)
        draft.replace(path.resolve())


def _remove_own(target: Path) -> None:
    for path in [path for pattern in OWN_FILES for path in target.glob(pattern)]:
        path.unlink()


def install(resource: Path, settings: Settings) -> Path:
    target, python = _target(resource), Path(sys.executable)
    python = windowless if (windowless := python.with_name("pythonw.exe")).exists() else python
    if '"' in f"{python}{target}":
        raise NexttakeError(f'REAPER cannot start a program whose path has a " in it; rename {python} or {target}.')
    _remove_own(target)
    (target / "lib").mkdir(parents=True, exist_ok=True)
    for name in scripts():
        shutil.copyfile(SOURCE / name, target / name)
    home = settings.make_home()
    report = home / "reaper-start-error.txt"
    (target / "start.py").write_text(STARTER.format(environment=settings.overrides(), report=str(report)), "ascii")
    record = {"home": home, "report": report, "start": f'"{python}" -P "{target / "start.py"}"', "version": VERSION}
    (target / "installation.txt").write_text("".join(f"{key}=s{quote(str(value))}\n" for key, value in record.items()))
    _set_startup(target.with_name("__startup.lua"), STARTUP_LINE)
    return target


def uninstall(resource: Path) -> None:
    target = _target(resource)
    _remove_own(target)
    for folder in (target / "lib", target):
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
    _set_startup(target.with_name("__startup.lua"), b"")


def reapack_index(base_url: str) -> str:
    """For a web folder that holds the files of `reaper_scripts`."""
    index = ElementTree.Element("index", version="1", name="nexttake")
    category = ElementTree.SubElement(index, "category", name="Actions")
    package = ElementTree.SubElement(category, "reapack", name="nexttake.lua", type="script", desc="nexttake")
    version = ElementTree.SubElement(package, "version", name=VERSION, author="nexttake")
    for name in scripts():
        digest = "1220" + hashlib.sha256((SOURCE / name).read_bytes()).hexdigest()  # a multihash
        role = {"main": "main"} if name.startswith("nexttake - ") else {}
        source = ElementTree.SubElement(version, "source", role, file=name, hash=digest)
        source.text = f"{base_url.rstrip('/')}/{quote(name)}"
    ElementTree.indent(index)
    return ElementTree.tostring(index, "unicode")
