"""Edits through the daemon, on tiny checkpoints."""

import os
from pathlib import Path

import numpy as np
import pytest
import soundfile

from nexttake.bridge.client import Client, new_id
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Continue, Edit, Progress
from nexttake.bridge.settings import Settings
from nexttake.daemon.audio import wav
from nexttake.daemon.audio.resample import resample
from nexttake.daemon.research.rig import own_daemon
from support import RATE, SHARED, decibels, mix_and_stem, needs_shared, read, run

REAL_MIX = os.environ.get("REAL_EDIT_MIX")


def edit(path, stem="vocals", target="violin", **options):
    options = {name: str(value) for name, value in options.items()}
    return Edit(id=new_id(), path=str(path), stem=stem, target=target, **{"steps": 2} | options)


def test_a_swap_nulls_against_the_accompaniment(osc, song):
    stem_file = song.with_name("stem.wav")
    options = "stem_file", stem_file, "steps", 2, "takes", 3, "start", 0.5, "end", 3.75
    _, *takes, done = osc.ask("edit", new_id(), song, "vocals", "a smooth violin", *options)
    assert done[0] == "done"
    details = [dict(zip(take[4::2], take[5::2], strict=True)) for take in takes]
    assert [take[2] for take in takes] == [0, 1, 2]
    assert sorted(one["seed"] for one in details) == [0, 1, 2]
    assert [one["melody"] for one in details] == sorted((one["melody"] for one in details), reverse=True)
    assert details[0]["part"] == str(song.with_name("mix-take-1-part.wav"))
    region = slice(RATE // 2, round(3.75 * RATE))
    rest = (read(song)[0] - read(stem_file)[0])[region]
    for take, one in zip(takes, details, strict=True):
        assert decibels(read(take[3])[0] - read(one["part"])[0] - rest) < decibels(rest) - 120
        assert wav.time_reference(Path(take[3])) == wav.time_reference(Path(one["part"])) == region.start
    assert len({read(one["part"])[0].tobytes() for one in details}) == 3


@pytest.mark.parametrize(
    ("rate", "channels", "seconds", "options"),
    [
        (44100, 2, 0.3, {}),
        (96000, 1, 1.234, {"stem": "all"}),
        (8000, 3, 2, {"stem": "drums", "prior": "dsp", "mask": "norm"}),
        (48000, 2, 2, {"stem": "", "target": "", "preset": "vocals-to-sax", "prompt": "A warm tenor saxophone, live"}),
        (22050, 2, 2, {"preset": "paper"}),
    ],
)
def test_a_take_is_exactly_like_its_source_in_shape(daemon, tmp_path, rate, channels, seconds, options):
    audio = np.tile(resample(mix_and_stem(4)[0][RATE:], RATE, rate), 2)[: round(seconds * rate), :channels]
    soundfile.write(tmp_path / "a.wav", audio, rate, "FLOAT")
    (take,) = daemon.takes(edit(tmp_path / "a.wav", **options))
    made, made_rate = read(take.path)
    assert (made.shape, made_rate) == (audio.shape, rate)
    assert decibels(made - audio) > -70
    assert (take.part is None) == (options.get("preset") == "paper")
    if options.get("stem") == "all":
        assert np.array_equal(made, read(take.part)[0])


def test_the_command_line_moves_take_and_part(daemon, song):
    for target in ("violin", "flûte"):
        options = "--stem", "vocals", "--target", target, "--stem-file", "stem.wav", "--steps", 1, "-o", "new.wav"
        assert run(daemon.settings, "edit", song.name, *options, cwd=song.parent).stdout == f"{song.parent}/new.wav\n"
    assert sorted(path.name for path in song.parent.iterdir()) == ["mix.wav", "new-part.wav", "new.wav", "stem.wav"]
    assert run(daemon.settings, "edit", song.name, *options[:-1], "stem.wav", cwd=song.parent).returncode == 2


def test_bad_edits(daemon, song):
    (stem, _), folder = read(song.with_name("stem.wav")), song.parent
    for name, audio in {"mono": stem[:, 0], "late": np.roll(stem, RATE // 2, 0), "silent": 0 * stem}.items():
        soundfile.write(folder / f"{name}.wav", audio, RATE)
    before = set(folder.iterdir())
    for said, options in {
        "needs a stem and a target": {"target": " "},
        "did you mean drums": {"stem": "drumz"},
        "does not contain the target": {"prompt": "A flute"},
        "is for continue, not edit": {"preset": "ballad"},
        "does not exist": {"stem_file": folder / "nowhere.wav"},
        "2 channels": {"stem_file": folder / "mono.wav"},
        "is not in the mix": {"stem_file": folder / "late.wav"},
        "stem is silent": {"stem_file": folder / "silent.wav"},
        "shorter than": {"end": 0.01},
    }.items():
        with pytest.raises(NexttakeError, match=said) as caught:
            daemon.takes(edit(song, **options))
        assert caught.value.code == "invalid"
    assert set(folder.iterdir()) == before


def test_a_long_edit_tells_the_time_left_holds_up_no_continuation_and_cancels(daemon, song, prompt):
    job = edit(song, "all", steps=250, takes=30)
    replies = daemon.run(job)
    early = next(reply for reply in replies if isinstance(reply, Progress) and reply.left and reply.stage == "editing")
    assert early.fraction < 0.05
    assert daemon.takes(Continue(id=new_id(), path=str(prompt), seconds=1))
    assert daemon.cancel(job.id)
    assert not [*song.parent.glob("mix-*"), *song.parent.glob(".*")]


def test_without_weights_an_edit_names_the_cure_and_continuation_works(fresh, song, prompt):
    client = Client(fresh.settings.model_copy(update={"edit_model": ""}))
    with pytest.raises(NexttakeError, match="nexttake models download audioldm2"):
        client.takes(edit(song))
    assert client.takes(Continue(id="a", path=str(prompt), seconds=1))


@needs_shared
def test_a_real_mix_in_several_windows(daemon, tmp_path):
    mix = SHARED / "audio/mixes/hobbs_lets_go_fishin.ogg"
    (take,) = daemon.takes(edit(mix, prior="dsp", out=tmp_path, steps=1))
    assert read(take.path)[0].shape == read(mix)[0].shape
    assert decibels(read(take.path)[0]) == pytest.approx(decibels(read(mix)[0]), abs=3)


@pytest.mark.skipif(not REAL_MIX, reason="set REAL_EDIT_MIX to a song with vocals, after `nexttake models download`")
def test_with_the_real_weights(tmp_path):
    from nexttake.daemon import models

    settings = Settings.load()
    folders = {model.setting: str(models.located(model, settings)) for model in (models.AUDIOLDM2, models.DEMUCS)}
    with own_daemon(settings.model_copy(update=folders)) as client:
        (take,) = client.takes(edit(Path(REAL_MIX).absolute(), steps=50, end=10, out=tmp_path))
    print(f"\nListen to {take.path} and {take.part}; melody {take.melody}")
    (made, rate), part = read(take.path), read(take.part)[0]
    mix = read(REAL_MIX)[0][: 10 * rate]
    assert decibels(part) == pytest.approx(decibels(mix - (made - part)), abs=3)
    assert take.melody > 0.1
