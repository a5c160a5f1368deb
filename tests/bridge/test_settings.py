import pytest

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.settings import Settings


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text('port = 1001\r\ndevice = "cpu"\r\n', "utf-8-sig")
    monkeypatch.setenv("NEXTTAKE_HOME", str(tmp_path))
    assert (Settings.load().port, Settings.load().device) == (1001, "cpu")
    monkeypatch.setenv("NEXTTAKE_PORT", "1002")
    assert (Settings.load().port, Settings.load(port="1003").port) == (1002, 1003)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("prot = 1", "did you mean port"),
        ("port = 0", "port cannot be 0"),
        ("device = cpu", "line 1"),
        ('home = "/x"', "home"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, said):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(NexttakeError, match=said) as caught:
        Settings.load(home=tmp_path)
    assert "config.toml" in caught.value.message
