-- Checks, inside REAPER, what the actions assume of it but its documentation does not promise.
local capture = require("nexttake.capture")
local daemon = require("nexttake.daemon")
local files = require("nexttake.files")
local midi = require("nexttake.midi")
local project = require("nexttake.project")
local tasks = require("nexttake.tasks")

local self_test = {}

local RATE, CLICK = 48000, 12000 -- a one-second file, with a click at this sample

local function click_file(path)
  local head = capture.header(RATE, { rate = RATE, channels = 1 })
  files.write(path, head .. ("\0"):rep(4 * CLICK) .. string.pack("<f", 0.5) .. ("\0"):rep(4 * (RATE - CLICK - 1)))
end

-- Where the loudest sample of a capture is, in seconds, and how loud.
local function loudest(path)
  local data, at, peak = files.read(path), 0, 0
  local channels, rate = string.unpack("<I2I4", data, 23)
  for i = 0, (#data - 44) // (4 * channels) - 1 do
    local sample = math.abs((string.unpack("<f", data, 45 + 4 * channels * i)))
    if sample > peak then at, peak = i, sample end
  end
  return at / rate, peak
end

-- Each check gets the bench, and returns whether it holds, and any detail.
local checks = {}
local function check(name, test) checks[#checks + 1] = { name = name, test = test } end

local function click_check(name, expected, tolerance, change)
  check(name, function(bench)
    local take, out = bench.click_take(), bench.path .. ".capture.wav"
    local item = reaper.GetMediaItemTake_Item(take)
    reaper.SetMediaItemTakeInfo_Value(take, "D_VOL", 0.5)
    change(take, item)
    local _ <close> = tasks.finally(function() os.remove(out) end)
    capture.audio(bench.proj, { take }, project.span(item), 0, 0.9, out)
    local at, peak = loudest(out)
    local level_kept = tolerance > 0 or math.abs(peak - 0.5) < 0.01
    return math.abs(at - expected) <= tolerance + 0.5 / RATE and peak > 0.01 and level_kept,
      ("click at %.5f s, expected %.5f; level %.3f"):format(at, expected, peak)
  end)
end

local function set(key, value)
  return function(take) reaper.SetMediaItemTakeInfo_Value(take, key, value) end
end

check("an empty item has no active take", function(bench)
  return reaper.GetActiveTake(reaper.AddMediaItemToTrack(bench.track)) == nil
end)

check("no time selection reads as equal times", function(bench)
  local from, to = reaper.GetSet_LoopTimeRange2(bench.proj, false, false, 0, 0, false)
  reaper.GetSet_LoopTimeRange2(bench.proj, true, false, 0, 0, false)
  local start, stop = reaper.GetSet_LoopTimeRange2(bench.proj, false, false, 0, 0, false)
  reaper.GetSet_LoopTimeRange2(bench.proj, true, false, from, to, false)
  return start == stop
end)

check("the project has a media folder", function(bench)
  local saved = select(2, reaper.EnumProjects(-1)) ~= ""
  return reaper.GetProjectPathEx(bench.proj) ~= "", saved and "saved; try an unsaved project too" or "unsaved"
end)

check("Lua and REAPER agree on a name in another script", function()
  local path = daemon.home .. "/self-test \u{e9}\u{97f3}\u{266b}"
  files.write(path, "x")
  local seen = reaper.file_exists(path) and #files.list(daemon.home, "^self%-test \u{e9}\u{97f3}\u{266b}$") == 1
  return os.remove(path) and seen and not reaper.file_exists(path)
end)

click_check("a trimmed take is read to the sample, without its volume", 0.15, 0, set("D_STARTOFFS", 0.1))
click_check("a looped take is rendered to the sample", 0.65, 0, function(take, item)
  reaper.SetMediaItemTakeInfo_Value(take, "D_STARTOFFS", 0.6)
  reaper.SetMediaItemInfo_Value(item, "B_LOOPSRC", 1)
end)
click_check("play rate is heard", 0.5, 0.002, function(take)
  reaper.SetMediaItemTakeInfo_Value(take, "B_PPITCH", 0)
  reaper.SetMediaItemTakeInfo_Value(take, "D_PLAYRATE", 0.5)
end)
click_check("a pitched take keeps its time", 0.25, 0.05, set("D_PITCH", 2))
click_check("a take with FX is rendered in place", 0.25, 0.002, function(take)
  reaper.TakeFX_AddByName(take, "ReaEQ", 1)
end)

check("an item can be given two MIDI takes", function(bench)
  local item, notes = project.plain_item(reaper.AddMediaItemToTrack(bench.track), 2, 2), {}
  for count = 1, 2 do
    notes[count] = { start = count / 2, stop = 1.5, pitch = 60 + count, velocity = 80 }
    midi.add_take(item, notes, 2)
  end
  local function played(index) return midi.decode(midi.encode(reaper.GetTake(item, index))) end
  local first, second = played(0), played(1)
  return #first == 1 and #second == 2 and math.abs(second[2].start - 1) < 0.002
end)

check("deferred calls come often, and hold up REAPER only while they run", function()
  local start, ticks, interrupted = reaper.time_precise(), 0, false
  reaper.defer(function() interrupted = true end)
  repeat until reaper.time_precise() > start + 0.05
  local alone = not interrupted
  repeat
    tasks.wait()
    ticks = ticks + 1
  until reaper.time_precise() > start + 0.55
  return alone and ticks >= 5, ("%d a second"):format(2 * ticks)
end)

check("the daemon answers, and is this version", function()
  local state = daemon.query()
  return state.version == daemon.version, ("%s on %s"):format(state.version, state.device)
end)

-- Either answer is fine, but a live session must know which.
local function echo_note()
  local before = reaper.MIDI_GetRecentInputEvent(0)
  reaper.StuffMIDIMessage(0, 0x8F, 0, 0) -- the release of a key that no piano has
  for _ = 1, 6 do tasks.wait() end
  return "note  the virtual keyboard " .. (reaper.MIDI_GetRecentInputEvent(0) ~= before and "echoes" or "does not echo")
    .. " into the MIDI input history"
end

function self_test.run(proj)
  local bench = { proj = proj, path = daemon.home .. "/self-test.wav" }
  local lines = { ("nexttake %s, REAPER %s, %s"):format(daemon.version, reaper.GetAppVersion(), reaper.GetOS()) }
  click_file(bench.path)
  bench.track = project.new_track(proj, nil, "nexttake self-test")
  local _ <close> = tasks.finally(function()
    if reaper.ValidatePtr2(proj, bench.track, "MediaTrack*") then reaper.DeleteTrack(bench.track) end
    os.remove(bench.path)
  end)
  reaper.SetMediaTrackInfo_Value(bench.track, "B_MAINSEND", 0)
  function bench.click_take()
    local position = 10 * reaper.CountTrackMediaItems(bench.track)
    local item = project.plain_item(reaper.AddMediaItemToTrack(bench.track), position, 0.9)
    return project.add_take(item, reaper.PCM_Source_CreateFromFile(bench.path))
  end
  for _, one in ipairs(checks) do
    local ran, holds, detail = pcall(one.test, bench)
    if not ran then holds, detail = false, type(holds) == "table" and holds.message or holds end
    lines[#lines + 1] = (holds and "ok    " or "FAIL  ") .. one.name .. (detail and " (" .. detail .. ")" or "")
  end
  lines[#lines + 1] = echo_note()
  reaper.ShowConsoleMsg(table.concat(lines, "\n") .. "\n")
end

return self_test
