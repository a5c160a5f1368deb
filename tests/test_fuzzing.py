"""The parsers that the project wrote, on damaged and arbitrary input: each gives a result or names the fault."""

import asyncio
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pythonosc.osc_message_builder import build_msg

from nexttake import presets
from nexttake.bridge import osc, protocol
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.settings import Settings
from nexttake.daemon.pco_mamba import sample_sets
from nexttake.daemon.service import spool
from nexttake.daemon.service.access import Access
from nexttake.daemon.service.reception import Reception
from nexttake.daemon.sessions import snapshot
from nexttake.daemon.sessions.store import Store
from nexttake.daemon.sessions.unheard import Unheard
from support import LONG, ROOT, needs

thorough = settings(max_examples=5000 if LONG else 100)
KEYS = sorted({key for kind in protocol.REQUESTS.values() for key in kind.model_fields})
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=9)
VALUES = st.one_of(
    st.sampled_from([*KEYS, "/a.wav", "~/", "~x", "nan", "1e999", "E major"]),
    st.integers(-9, 2**62),
    st.floats(width=32),
    TEXT,
)
ADDRESSES = st.sampled_from([*protocol.REQUESTS, "session/density", "session/key"]).map(
    lambda name: "/nexttake/" + name.replace("/", "/s/")
)
PACKETS = st.builds(lambda address, values: build_msg(address, values).dgram, ADDRESSES, st.lists(VALUES, max_size=9))


@st.composite
def damaged(draw, whole):
    data = draw(whole)
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, min(len(data), 900)))
        data = data[:at] + draw(st.binary(max_size=4)) + data[at + draw(st.integers(0, 4)) :]
    return data


def pieces(*words):
    return st.lists(st.sampled_from(words) | TEXT, max_size=25).map(lambda parts: "".join(parts).encode())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@thorough
@given(st.from_regex(r"[\w-]{0,3}\.\w{0,2}\.osc", fullmatch=True), damaged(PACKETS))
def test_a_spooled_packet_is_handled_refused_or_not_osc(folder, name, packet):
    outcomes, box = [], spool.Spool(folder / "spool")
    (folder / "spool/requests" / name).write_bytes(packet)

    async def serve():
        reception = Reception(
            Access(Settings()), lambda *_: outcomes.append(1), lambda reply, _: outcomes.append(osc.pack(reply))
        )
        for client, data in box.collect():
            reception.receive(data, (spool.HOST_PREFIX + client, 0))
        await asyncio.sleep(0)

    asyncio.run(serve())
    (folder / "spool/requests" / name).unlink(missing_ok=True)
    is_request = packet.startswith(b"/") and next(osc.unpack(packet)).address[10:] not in protocol.REPLIES
    assert len(outcomes) == bool(spool.NAME.fullmatch(name) and is_request)


@needs("lua5.4")
@settings(max_examples=200 if LONG else 10)
@given(st.lists(damaged(PACKETS), min_size=20, max_size=20), st.lists(TEXT, max_size=5))
def test_the_lua_codec_survives_any_packet_and_packs_any_text(packets, texts):
    script = f"""
        package.preload["nexttake.files"] = function() return {{}} end
        local osc = dofile(arg[1])
        local function bytes(hex) return (hex:gsub("..", function(pair) return string.char(tonumber(pair, 16)) end)) end
        for _, hex in ipairs({{{"".join(f'"{packet.hex()}",' for packet in packets)}}}) do
          local message = osc.unpack(bytes(hex))
          if message then osc.pairs(message, 1) end
        end
        io.write(osc.pack("job", {{{"".join(f'bytes("{text.encode().hex()}"),' for text in texts)}}}))
    """
    command = ["lua5.4", "-", ROOT / "reaper_scripts/lib/osc.lua"]
    packed = subprocess.run(command, input=script.encode(), stdout=subprocess.PIPE, check=True, timeout=20).stdout
    assert list(osc.unpack(packed)) == [osc.Raw("/nexttake/job", texts)]


@thorough
@given(
    damaged(
        pieces(
            "<region>",
            "<group>",
            " sample=a.wav",
            " key=",
            " lovel=",
            "c#4",
            "9" * 30,
            "\n",
            '#include "a.sfz"',
            '#include "."',
            "#define $A $A$A\n",
            "$A",
            "/*",
            "//",
        )
    )
)
def test_any_sfz_file(folder, text):
    (folder / "a.sfz").write_bytes(text)
    with suppress(NexttakeError):
        assert all(isinstance(sample.pitch, int) for sample in sample_sets.from_sfz(folder / "a.sfz"))


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"#define $A{n} {f'$A{n + 1}' * 99}\n" for n in range(9, 0, -1)) + "$A1",
        "/*" * 300_000,
        "<region> sample=" + " " * 300_000 + "x " * 100_000,
        "a" * 600_000,
        "".join(f"#define $A{n} 1\n" for n in range(30_000)) + "x\n" * 100_000,
    ],
    ids=["growing defines", "open comments", "spaces", "one word", "many defines"],
)
def test_an_sfz_file_cannot_take_for_ever(tmp_path, text):
    (tmp_path / "a.sfz").write_text(text)
    code = "import pathlib, sys; from nexttake.daemon.audio import sfz; list(sfz.regions(pathlib.Path(sys.argv[1])))"
    said = subprocess.run([sys.executable, "-c", code, tmp_path / "a.sfz"], timeout=30, capture_output=True).stderr
    assert (b"larger than 16 MiB" in said) if text.endswith("$A1") else not said


@thorough
@given(
    damaged(
        pieces(
            *(f"\n{key} = " for key in ("density", "key", "stem", "takes", "description", "stem_file")),
            "1",
            '"a"',
            "[",
            "]",
            "{",
            "}",
            "nan",
            "true",
            "1979-05-27",
            "9" * 5000,
            "[" * 600,
            '"\\u0000"',
            '"' + "x" * 70_000 + '"',
        )
    )
)
def test_any_preset_is_listed_in_a_datagram(folder, text):
    (folder / "fuzz.toml").write_bytes(text)
    listed = [preset for preset in presets.listing(folder) if preset.preset == "fuzz"]
    assert listed
    assert all(len(osc.pack(preset)) < 9000 for preset in listed)


@thorough
@given(st.sampled_from([".json", ".safetensors"]), st.data())
def test_a_damaged_session_opens_or_is_named(engine, folder, suffix, data):
    shutil.copytree(ROOT / "tests/daemon/sessions/format-1", folder / "sessions", dirs_exist_ok=True)
    (path,) = (folder / "sessions").glob(f"*{suffix}")
    path.write_bytes(data.draw(damaged(st.just(path.read_bytes()[:2000]))) + path.read_bytes()[2000:])
    try:
        record = (store := Store(folder / "sessions")).open("étude")
        outcome = len(store.notes(record)) + sum(
            snapshot.decoded(engine, store.state(step))[0].rate for step in record.steps
        )
    except NexttakeError as error:
        outcome = error.message
    assert isinstance(outcome, int) or "damaged" in outcome or "newer" in outcome


@thorough
@given(st.binary(max_size=200))
def test_a_damaged_log_of_keys_gives_playable_notes(rows):
    notes, seconds = Unheard(rows).phrase()
    assert 0 < seconds < 1e10
    assert all(
        0 <= onset <= seconds and length >= 0 and 0 < velocity < 128 for onset, length, _, velocity in notes.tolist()
    )
