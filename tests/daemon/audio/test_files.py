"""Audio files in and out."""

import subprocess

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.audio import destination, region, tape, wav
from nexttake.daemon.audio.resample import Resampler
from support import PHRASE, RATE, needs

AUDIO = PHRASE[: 4 * RATE]
FORMATS = [
    *[("WAV", subtype) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")],
    *[(container, "PCM_24") for container in ("WAVEX", "RF64", "W64", "AIFF", "FLAC")],
    ("OGG", "VORBIS"),
    ("MP3", "MPEG_LAYER_III"),
]


def loaded(path, start=0, end=None):
    with region.open_region(path, start, end, lambda: None) as opened:
        return opened[:], opened.timeline


@pytest.mark.parametrize(("container", "subtype"), FORMATS)
def test_a_region_is_exact_and_a_truncated_file_is_refused(tmp_path, monkeypatch, container, subtype):
    monkeypatch.setattr(tape, "IN_MEMORY", 1000)
    monkeypatch.setattr(region, "BLOCK", 5000)
    path = tmp_path / "no suffix"
    soundfile.write(path, AUDIO, RATE, subtype, format=container)
    whole, _ = soundfile.read(path, dtype="float32")
    np.testing.assert_allclose(loaded(path)[0], whole, atol=1e-6)
    part, timeline = loaded(path, 1.5, 3.25)
    np.testing.assert_allclose(part, whole[timeline : round(3.25 * RATE)], atol=1e-6)
    assert timeline == 1.5 * RATE
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(NexttakeError, match="truncated"):
        loaded(path)


def test_a_wav_written_to_a_pipe_is_whole(tmp_path):
    header = wav.header(len(AUDIO), 2, RATE, 0, "")
    (tmp_path / "a.wav").write_bytes(b"RIFF\xff\xff\xff\xff" + header[8:-4] + b"\xff" * 4 + AUDIO.tobytes())
    assert np.array_equal(loaded(tmp_path / "a.wav")[0], AUDIO)


@pytest.mark.parametrize("tag", [b"", b"ID3\4\0\0\0\0\1\0" + bytes(128)], ids=["bare", "tagged"])
def test_an_mp3_written_to_a_stream_is_whole(tmp_path, tag):
    loud = np.random.default_rng(0).normal(0, 0.2, (RATE, 2))
    soundfile.write(path := tmp_path / "a.mp3", np.concatenate([loud, 0 * AUDIO]), RATE, bitrate_mode="VARIABLE")
    data = path.read_bytes()
    path.write_bytes(tag + data)
    assert len(loaded(path)[0]) == 5 * RATE
    path.write_bytes(tag + data[data.index(data[:2], 200) :])  # without the frame that holds the Xing header
    assert len(loaded(path)[0]) / RATE == pytest.approx(5, abs=0.1)
    assert len(loaded(path, 3, 4.5)[0]) == 1.5 * RATE
    for start, end in [(6, None), (1, 7)]:
        with pytest.raises(NexttakeError, match=r"only 5\.0"):
            loaded(path, start, end)


@pytest.mark.parametrize(("start", "end"), [(4, None), (1, 5), (1e300, None)])
def test_a_region_outside_the_file_is_refused(prompt, start, end):
    with pytest.raises(NexttakeError, match=r"only 4\.000 s"):
        loaded(prompt, start, end)


def test_a_take_reads_back_with_its_overs_time_stamp_and_record(tmp_path):
    path = tmp_path / "take.wav"
    path.write_bytes(wav.header(len(AUDIO), 2, RATE, 2**33 + 5, '{"seed": 12}') + (9 * AUDIO).tobytes())
    audio, timeline = loaded(path, 1)
    assert np.array_equal(audio, 9 * AUDIO[RATE:])
    assert timeline == 2**33 + 5 + RATE
    with soundfile.SoundFile(path) as file:
        assert (file.subtype, file.comment) == ("FLOAT", '{"seed": 12}')


@needs("sndfile-info")
def test_another_program_reads_the_time_stamp(tmp_path):
    (tmp_path / "a.wav").write_bytes(wav.header(len(AUDIO), 2, RATE, 0x123456, "") + AUDIO.tobytes())
    assert "0x000123456" in subprocess.check_output(["sndfile-info", "--broadcast", tmp_path / "a.wav"], text=True)


def test_past_4_gib_a_take_is_rf64(tmp_path):
    frames, path = 2**29 + 7, tmp_path / "long.wav"
    with path.open("wb") as file:
        file.truncate(file.write(wav.header(frames, 2, RATE, 9, "")) + 8 * frames)  # sparse
    info = soundfile.info(path)
    assert (info.format, info.frames, wav.time_reference(path)) == ("RF64", frames, 9)
    assert "should be" not in info.extra_info
    path.unlink()


RATES = st.sampled_from([8000, 16000, 22050, 44100, 44101, 48000, 192000])


@given(RATES, RATES, st.lists(st.integers(0, 30000), max_size=6))
def test_resampling_in_blocks_is_resampling_whole(source_rate, rate, cuts):
    noise = np.random.default_rng(0).normal(0, 0.2, (30000, 2)).astype(np.float32)
    resampler, parts = Resampler.start(source_rate, rate, 2), []
    for block in np.split(noise, sorted(cuts)):
        part, resampler = resampler.feed(block)
        parts.append(part)
    np.testing.assert_allclose(
        np.concatenate([*parts, resampler.rest()]), soxr.resample(noise, source_rate, rate), atol=2e-5
    )


def test_publishing_never_overwrites(tmp_path):
    (tmp_path / "a.mid").write_text("mine")
    (tmp_path / "a-2.wav").symlink_to(tmp_path / "nowhere")
    place = destination.choose("id", tmp_path / "source", tmp_path / "a.wav", (".wav",), 1, tmp_path)
    for suffix in (".wav", ".mid"):
        with place.writing(suffix) as file:
            file.write(b"new")
    destination.publish(moves := place.moves([place.draft(".wav"), place.draft(".mid")]))
    assert [path.name for path in moves.values()] == ["a-3.wav", "a-3.mid"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a-2.wav", "a-3.mid", "a-3.wav", "a.mid"]
    assert (tmp_path / "a.mid").read_text() == "mine"
