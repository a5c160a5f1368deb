import pytest

from nexttake import presets
from nexttake.bridge.errors import NexttakeError


def test_the_shipped_presets_are_valid_and_described(tmp_path):
    listed = list(presets.listing(tmp_path))
    assert len(listed) >= 5
    assert all(p.description and presets.options(p.preset, p.request, tmp_path) for p in listed)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_the_users_own_hides_a_shipped_one(tmp_path, encoding):
    (tmp_path / "Sparse.TOML").write_text('description = "Küche"\r\nstyle = "Pop "\r\ndensity = "3"\r\n', encoding)
    assert presets.options("sparse", "continue", tmp_path) == {"style": "pop", "density": 3}


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"temperature = 0,9", "line 1"),
        (b"temperature = 9", "temperature cannot be 9"),
        (b"takes = true", "takes cannot be True"),
        (b'out = "/elsewhere.wav"', "Unknown option 'out'"),
        ("takes = 2".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_faulty_preset_is_named_and_hides_no_other(tmp_path, data, said):
    (tmp_path / "mine.toml").write_bytes(data)
    with pytest.raises(NexttakeError, match=said) as caught:
        presets.options("mine", "continue", tmp_path)
    assert "mine.toml" in caught.value.message
    assert [p.preset for p in presets.listing(tmp_path) if p.request == "invalid"] == ["mine"]


def test_a_name_is_not_a_path(tmp_path):
    (tmp_path / "outside.toml").write_text("takes = 2")
    with pytest.raises(NexttakeError, match="no preset"):
        presets.options("../outside", "continue", tmp_path / "presets")
