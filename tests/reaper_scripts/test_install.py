import codecs
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest

from nexttake.reaper_scripts import install
from support import run


@pytest.mark.parametrize("startup", [None, b"return 1", codecs.BOM_UTF8 + b"x = '\xff'\r\n"])
def test_install_upgrade_and_uninstall_leave_the_users_files_alone(fresh, tmp_path, startup):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    (tmp_path / "reaper.ini").touch()
    (tmp_path / "Scripts/nexttake").mkdir(parents=True)
    (tmp_path / "Scripts/nexttake/mine.lua").touch()
    if startup:
        (tmp_path / "Scripts/__startup.lua").write_bytes(startup)
    before, arguments = files(), ("install-reaper", "--resource-dir", tmp_path)
    assert run(fresh.settings, *arguments).returncode == 0
    installed = files()
    (tmp_path / "Scripts/nexttake/lib/outdated.lua").touch()
    run(fresh.settings, *arguments)
    assert files() == installed != before
    run(fresh.settings, *arguments, "--uninstall")
    assert files() == before


def test_a_wrong_folder_is_refused(fresh, tmp_path):
    assert "no reaper.ini" in run(fresh.settings, "install-reaper", "--resource-dir", tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_the_reapack_index_lists_every_script(fresh):
    index = ElementTree.fromstring(
        run(fresh.settings, "install-reaper", "--reapack-index", "https://example.org/a/").stdout
    )
    sources = index.findall("category/reapack/version/source")
    assert all((install.SOURCE / unquote(s.text.removeprefix("https://example.org/a/"))).is_file() for s in sources)
    assert (len(sources), sum(s.get("main") == "main" for s in sources)) == (len(install.scripts()), 12)
