"""Every action end to end: real Lua, the double, the spool folder and a real daemon."""

import json
import socket
from pathlib import Path

import numpy as np
import pytest
import soundfile

from nexttake.daemon.audio import midi
from support import PHRASE, PHRASE_PITCHES, RATE, decibels, read

QUICK = 'world.action("Edit with preset", "quick:")'
CONTINUE = 'world.action("Continue piano", { "2 s", "1", "" })'
UNTIL_SENT = 'world.settle(function() return world.progress("%d%%") end)'


def items(world, track=0):
    return world["tracks"][track]["items"]


def audio_of(take):
    return read(take["source"]["file"])[0]


def record_of(take):
    with soundfile.SoundFile(take["source"]["file"]) as file:
        return json.loads(file.comment)


@pytest.mark.parametrize(
    ("item", "take", "reverse", "click", "level"),
    [
        ({}, {"D_STARTOFFS": 0.25}, False, 0.25, 1),
        ({}, {"I_CHANMODE": 1}, False, 0.5, -1),
        ({}, {"D_STARTOFFS": 2.75}, False, 0.75, 1),
        ({}, {"D_PLAYRATE": 2}, False, 0.25, 1),
        ({}, {"D_STARTOFFS": 1.75}, True, 0.75 - 1 / RATE, 1),
        ({"D_VOL": 0.3, "D_FADEINLEN": 2}, {"fx": 1, "D_VOL": 0.5, "D_PAN": -0.2}, False, 0.5, 0.5),
    ],
    ids=["trimmed", "swapped", "looped", "faster", "reversed", "fx"],
)
def test_a_click_lands_on_the_same_sample(reaper, tmp_path, item, take, reverse, click, level):
    audio = PHRASE[: 3 * RATE] / 10
    audio[RATE // 2] = 0.8, -0.8
    soundfile.write(path := tmp_path / "source.wav", audio, RATE, "FLOAT")
    before = path.read_bytes()
    scenario = (
        f"world.item(track, path, item, take).takes[1].source.reversed = reverse; proj.selection = {{11, 11.5}} {QUICK}"
    )
    world = reaper(scenario, path=path, item={"D_POSITION": 10, "D_LENGTH": 2} | item, take=take, reverse=reverse)
    (made,) = items(world)
    old, new = made["takes"]
    assert (world["messages"], world["undo"], made["active"], made["selected"]) == ([], ["nexttake: flute"], 2, True)
    assert [new[key] for key in ("D_VOL", "D_PAN", "D_STARTOFFS", "D_PLAYRATE")] == [old["D_VOL"], old["D_PAN"], 0, 1]
    result = audio_of(new)
    assert len(result) == 2 * RATE
    assert np.abs(result[:, 0]).argmax() == round(click * RATE)
    assert result[round(click * RATE), 0] == pytest.approx(0.8 * level)
    assert Path(new["source"]["file"] + ".reapeaks").parent == reaper.media
    assert Path(new["source"]["file"] + ".reapeaks").exists()
    assert path.read_bytes() == before


def test_razor_areas_on_several_tracks_change_only_themselves(reaper, prompt):
    world = reaper(
        f"""local other = world.track()
        world.item(track, prompt); world.item(other, prompt, {{ D_POSITION = 1 }}); world.item(world.track(), prompt)
        track.P_RAZOREDITS, other.P_RAZOREDITS = '0.5 1.0 "{{ENVELOPE}}" 1.0 2.0 ""', '3.0 9.0 ""'
        {QUICK}""",
        prompt=prompt,
    )
    assert [len(items(world, track)[0]["takes"]) for track in range(3)] == [2, 2, 1]
    for track, (start, stop) in enumerate([(RATE, 2 * RATE), (2 * RATE, 4 * RATE)]):
        changed = np.flatnonzero((audio_of(items(world, track)[0]["takes"][1]) != read(prompt)[0]).any(1))
        assert (changed[0], changed[-1]) == pytest.approx((start, stop), abs=3)


def test_edit_stem_with_a_stem_track_a_part_and_another_take(reaper, song):
    target = 'a "flûte", $(ls) \\ 笛'
    world = reaper(
        """local stems = world.track()
        local item = world.item(track, song, { D_POSITION = 5, D_LENGTH = 2.5 })
        world.item(stems, stem, { D_POSITION = 5.5, D_LENGTH = 1, selected = false }, { D_STARTOFFS = 0.5 })
        world.item(stems, stem, { D_POSITION = 6.5, D_LENGTH = 2, selected = false }, { D_STARTOFFS = 1.5 })
        track.selected, stems.selected = true, true
        world.action("Edit with preset", "hasty", { "vocals", target, "2", "y" }); world.settle()
        world.action("Another take"); world.settle()
        world.action("Edit stem", false)""",
        song=song,
        stem=song.with_name("stem.wav"),
        target=target,
    )
    _, *takes = items(world)[0]["takes"]
    (parts,) = items(world, 2)
    assert (len(takes), len(parts["takes"]), parts["D_POSITION"], len(world["undo"])) == (3, 2, 5, 2)
    assert {record_of(take)["target"] for take in takes} == {target}
    assert len({record_of(take)["seed"] for take in takes}) == 3
    rest = (read(song)[0] - read(song.with_name("stem.wav"))[0])[: round(2.5 * RATE)]
    assert decibels(audio_of(takes[0]) - audio_of(parts["takes"][0]) - rest) < -130
    assert world["dialogs"][1]["values"] == f"vocals\n{target}\n2\ny"


def test_edit_stem_separates_by_itself(reaper, song):
    scenario = (
        'world.item(track, song, { D_LENGTH = 0.4 }); world.action("Edit stem", { " Drums ", "brushes", "", "" })'
    )
    new = items(reaper(scenario, song=song))[0]["takes"][1]
    assert (new["P_NAME"], record_of(new)["stem"], record_of(new)["prior"]) == ("brushes 2", "Drums", "demucs")


def test_a_continuation_joins_its_source(reaper, prompt):
    world = reaper(
        """world.item(track, prompt, { D_VOL = 0.7 }, { D_VOL = 0.5, D_PAN = 0.3 })
        world.action("Continue piano", { "2 Bars", "2", "sparse" }); world.settle()
        world.action("Another take")""",
        prompt=prompt,
    )
    source, new = items(world)
    assert (source["D_FADEOUTLEN"], source["D_FADEINLEN"], len(world["undo"])) == (0, 0.01, 2)
    assert [new[key] for key in ("D_POSITION", "D_FADEINLEN", "B_LOOPSRC", "D_VOL", "active")] == [4, 0, 0, 0.7, 3]
    assert new["D_LENGTH"] == pytest.approx(8 * 60 / 90)
    for take in new["takes"]:
        assert (take["D_VOL"], take["D_PAN"], record_of(take)["density"]) == (0.5, 0.3, 2)
        assert np.abs(audio_of(take)[:5] - PHRASE[4 * RATE :][:5]).max() < 0.005


def test_a_continuation_goes_below_if_the_space_is_taken(reaper, prompt):
    scenario = "world.item(track, prompt); world.track(); proj.selection, track.D_VOL, track.fx = { 0, 3 }, 0.5, 2"
    world = reaper(f"{scenario}; track.I_FOLDERDEPTH = -1 {CONTINUE}", prompt=prompt)
    above, below, _ = world["tracks"]
    assert (above["items"][0]["D_FADEOUTLEN"], below["items"][0]["D_POSITION"]) == (0.01, 3)
    assert (below["D_VOL"], below["fx"], below["I_FOLDERDEPTH"], above["I_FOLDERDEPTH"]) == (0.5, 2, -1, 0)


def test_midi_goes_and_returns_through_the_tempo_map(reaper, tmp_path):
    world = reaper(
        """local item = api.CreateNewMIDIItemInProj(track, 2, 4)
        local source = item.takes[1].source
        for i, pitch in ipairs({ 60, 64, 67, 72, 99 }) do
          source.notes[i] = { pitch == 99, (i - 1) % 4 * 960, (i - 1) % 4 * 960 + 480, 3, pitch, 80 }
        end
        source.controls = { { false, 0, 176, 0, 64, 127 }, { false, 1920, 176, 0, 64, 0 }, { false, 9, 176, 0, 7, 0 } }
        item.D_LENGTH, item.selected = 2 + 4 * 60 / 90, true
        world.action("Continue piano", { "1 bar", "2", "" }); world.tick()
        os.execute(("cp %q/reaper/*.mid %q"):format(home, sent))""",
        home=reaper.settings.home,
        sent=tmp_path / "sent.mid",
    )
    sent, seconds = midi.read_region(tmp_path / "sent.mid", 0, None)
    assert list(sent["pitch"]) == [60, 64, 67, 72] * 2
    np.testing.assert_allclose(sent["onset"], [0, 0.5, 1, 1.5, 2, 2.6667, 3.3333, 4], atol=2e-4)
    np.testing.assert_allclose(sent["length"][:4], [1, 0.5, 0.25, 0.25], atol=2e-4)
    new = items(world)[1]
    assert (new["D_POSITION"], new["D_LENGTH"]) == pytest.approx((2 + seconds, 4 * 60 / 90), abs=1e-3)
    files = sorted(reaper.media.iterdir())
    assert [path.suffix for path in files] == [".mid", ".mid"]
    for take, path in zip(new["takes"], files, strict=True):
        written = midi.read_region(path, 0, None)[0]
        placed = sorted((note[1], note[4]) for note in take["source"]["notes"])
        np.testing.assert_allclose(placed, np.stack([written["onset"] * 1440, written["pitch"]], 1), atol=0.6)


def test_a_continuation_on_the_projects_grid(reaper, prompt):
    scenario = 'world.item(track, p, { D_POSITION = 1 }); world.action("Continue piano", { "4", "1", "", "y" })'
    record = record_of(items(reaper(scenario, p=prompt))[1]["takes"][0])
    assert (record["bpm"], record["downbeat"]) == (90, -1)


def test_a_session_appends_stretches_and_tries_another_future(reaper, prompt):
    world = reaper(
        """world.item(track, prompt)
        world.action("Session - open from selection")
        world.action("Session - append next stretch", { "2 s" })
        world.action("Session - append next stretch", { "1.5" }); world.settle()
        world.action("Session - another future"); world.settle()
        world.action("Session - append next stretch", true)""",
        prompt=prompt,
    )
    laid = [(item["D_POSITION"], item["D_LENGTH"], len(item["takes"])) for item in items(world)]
    assert (world["messages"], laid) == ([], [(0, 4, 1), (4, 2, 1), (6, 1.5, 2), (7.5, 1.5, 1)])
    first, second = map(audio_of, items(world)[2]["takes"])
    assert np.allclose(first[:100], second[:100], atol=1e-4)
    assert not np.allclose(first, second, atol=1e-3)


def test_a_session_plays_until_stopped(make_reaper, jack, prompt):
    world = make_reaper(jack.settings)(
        """world.item(track, prompt)
        world.action("Session - open from selection")
        world.action("Session - play or stop")
        world.settle(function() return world.progress("^playing$") end)
        world.action("Session - play or stop")""",
        prompt=prompt,
    )
    _, played = items(world)
    assert (played["D_POSITION"], played["D_LENGTH"]) == (4, len(audio_of(played["takes"][0])) / RATE)


def test_transcribe(reaper, prompt):
    world = reaper('world.item(track, prompt, { D_POSITION = 4 }); world.action("Transcribe to MIDI")', prompt=prompt)
    assert not world["messages"]
    (new,) = items(world, 1)
    notes = new["takes"][0]["source"]["notes"]
    assert (new["D_POSITION"], new["D_LENGTH"], [note[4] for note in notes]) == (4, 4, PHRASE_PITCHES[:18])
    assert notes[10][1] / 1440 == pytest.approx(0.15 + 10 * 0.215, abs=0.03)


def test_the_result_follows_a_moved_item_into_another_tab(reaper, prompt):
    world = reaper(
        f"""local item = world.item(track, prompt) {CONTINUE} {UNTIL_SENT}
        item.D_POSITION, item.takes[1].P_NAME, proj.file = 20, "renamed", "saved as.rpp"
        world.item(track, prompt, {{ D_POSITION = 24 }})
        world.item(world.project(media) and world.track(), prompt)""",
        prompt=prompt,
    )
    assert (world["messages"], items(world, 1)[0]["D_POSITION"]) == ([], 24)
    assert (len(world["current"]["tracks"]), world["current"]["undo"]) == (1, [])


@pytest.mark.parametrize(
    ("change", "said", "confirm"),
    [
        ("api.DeleteTrack(track)", "is gone", 6),
        ("item.D_LENGTH = 1", "has changed", 6),
        ("item.D_LENGTH = 1", "has changed", 7),
    ],
)
def test_a_take_without_its_item_is_kept_and_offered(reaper, prompt, change, said, confirm):
    start = f"local item = world.item(track, prompt, {{ D_POSITION = 3 }}); world.confirm = {confirm}"
    world = reaper(f"{start} {QUICK} {UNTIL_SENT} {change}", prompt=prompt)
    (message,) = world["messages"]
    assert said in message
    assert Path(message.rpartition("kept as ")[2]).exists()
    added = [item for track in world["tracks"] for item in track["items"] if item["takes"][0]["P_NAME"]]
    assert [(item["D_POSITION"], item["D_LENGTH"]) for item in added] == [(3, 4)] * (confirm == 6)


def test_a_job_outlives_reaper_and_waits_for_its_project(reaper, prompt):
    world = reaper(
        f"""world.item(track, prompt) {CONTINUE} {UNTIL_SENT}
        world.quit()
        world.projects = {{}}; world.project(media)
        world.action("Transcribe to MIDI"); world.settle()
        assert(#track.items == 1 and #world.messages == 1)
        world.projects, world.current, proj.state = {{ proj }}, proj, {{}} -- as last saved, before the request
        world.action("Cancel all")""",
        prompt=prompt,
    )
    assert "before REAPER closed" in world["messages"][1]
    assert len(items(world)) == 2


def test_pressing_the_key_again_in_mid_capture_loses_neither_job(reaper, tmp_path):
    soundfile.write(path := tmp_path / "long.wav", np.resize(PHRASE, (60 * RATE, 2)), RATE, "FLOAT")
    world = reaper(f"world.item(track, path) {CONTINUE} world.tick() {CONTINUE}", path=path)
    print(f"longest tick: {world['longest_tick'] * 1000:.0f} ms")
    assert [len(track["items"]) for track in world["tracks"]] == [2, 1]


def test_the_jobs_window_shows_progress_and_cancels(reaper, prompt, daemon):
    long = 'world.action("Continue piano", { "3600", "9", "" })'
    world = reaper(
        f"""world.item(track, prompt) {long} {long}
        world.action("Jobs")
        world.settle(function() return world.progress("left") end)
        world.tick()
        world.gfx.mouse_x, world.gfx.mouse_y, world.gfx.mouse_cap = 520, 15, 1
        world.tick()
        assert(world.drawn["continuation: cancelling"])
        world.action("Cancel all")
        world.settle(function() return world.drawn["No jobs."] end)
        world.window = false""",
        prompt=prompt,
    )
    assert any("left" in text for text in world["drawn"])
    assert (world["messages"], world["undo"], list(reaper.media.iterdir())) == ([], [], [])
    assert daemon.status().running == 0


@pytest.mark.parametrize(
    ("scenario", "said"),
    [
        ('world.action("Edit stem")', "Nothing is selected"),
        (
            'world.item(track, prompt).takes = {}; world.action("Continue piano")',
            "empty",
        ),
        ('api.CreateNewMIDIItemInProj(track, 0, 1).selected = true; world.action("Edit stem")', "needs audio"),
        ('world.item(track, prompt); world.action("Another take")', "no edit or continuation to repeat"),
        ('world.item(track, prompt); world.action("Continue piano", { "long", "1", "" })', "is not a length"),
        ('world.item(track, prompt); world.action("Continue piano", { "2,5", "many", "" })', "takes cannot be 'many'"),
        (f"world.item(track, prompt, {{ B_LOOPSRC = 0 }}, {{ D_STARTOFFS = 9 }}) {CONTINUE}", "No piano note"),
    ],
)
def test_a_mistake_gets_a_message(reaper, prompt, scenario, said):
    world = reaper(scenario, prompt=prompt)
    (message,) = world["messages"]
    assert said in message
    assert not world["undo"]


def test_first_use_shows_the_licence_once_and_starts_the_daemon(make_reaper, fresh, prompt):
    start = 'api.DeleteExtState("nexttake", "licence"); world.item(track, prompt)'
    world = make_reaper(fresh.settings)(f"{start} {CONTINUE} world.settle(); world.quit() {CONTINUE}", prompt=prompt)
    (message,) = world["messages"]
    assert "NON-COMMERCIAL" in message
    assert world["launches"] in (1, 2)  # a daemon that is slow to collect gets one from each run of REAPER
    assert (fresh.settings.log.read_text().count("listens on"), len(world["undo"])) == (1, 2)


def test_a_daemon_that_cannot_start_or_never_answers(make_reaper, fresh, prompt):
    reaper = make_reaper(fresh.settings)
    with socket.socket(type=socket.SOCK_DGRAM) as squatter:
        squatter.bind(("127.0.0.1", fresh.settings.port))
        assert "Cannot listen on UDP port" in reaper(f"world.item(track, p) {CONTINUE}", p=prompt)["messages"][0]
    (reaper.resource / "Scripts/nexttake/start.py").write_text("")
    assert (
        "does not answer" in reaper(f"world.item(track, p); world.tick_seconds = 2 {CONTINUE}", p=prompt)["messages"][0]
    )
    assert not reaper.scratch()
    (reaper.resource / "Scripts/nexttake/installation.txt").unlink()
    assert "install-reaper" in reaper(CONTINUE)["messages"][0]


def test_self_test_passes_and_notices_a_reaper_that_differs(reaper):
    world = reaper('world.action("Self-test")')
    assert (world["console"][0].count("\nok "), "FAIL" in world["console"][0]) == (12, False), world["console"]
    assert (len(world["tracks"]), world["undo"]) == (1, [])
    late = "local read = api.GetAudioAccessorSamples; function api.GetAudioAccessorSamples(a, r, c, t, n, b)"
    world = reaper(f'{late} return read(a, r, c, t + 1 / r, n, b) end world.action("Self-test")')
    assert "FAIL  a trimmed take" in world["console"][0]


def test_reapers_start_registers_every_action(reaper):
    world = reaper('world.run(world.resource .. "/Scripts/__startup.lua")')
    assert len(world["registered"]) == 12
    assert all(Path(path).exists() for path in world["registered"])


def test_luas_codecs_survive_damage_and_any_text(reaper):
    world = reaper(
        """local lib = world.resource .. "/Scripts/nexttake/lib/"
        package.loaded["nexttake.tasks"] = {}
        local files = dofile(lib .. "files.lua")
        package.loaded["nexttake.files"] = files
        local osc = dofile(lib .. "osc.lua")
        math.randomseed(1)
        world.refused = 0
        for _ = 1, 2000 do
          local text, number = utf8.char(math.random(1, 200), math.random(1, 50000)), math.random() * 1e4
          text = text:rep(math.random(0, 3))
          local record = files.decode(files.encode({ ["key.a"] = text, b = number }))
          assert(record["key.a"] == text and record.b == number)
          local packet = osc.pack("take", { text, number })
          assert(osc.unpack(packet)[1] == text and tonumber(osc.unpack(packet)[2]) == number)
          local at = math.random(#packet)
          local byte = string.char(math.random(0, 255))
          local damaged = packet:sub(1, at - 1) .. byte .. packet:sub(at + 1, math.random(60))
          world.refused = world.refused + (osc.unpack(damaged) and 0 or 1)
        end"""
    )
    assert 0 < world["refused"] < 2000
