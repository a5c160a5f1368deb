-- The dialogs. Each returns nil if the user backs out.
local daemon = require("nexttake.daemon")
local files = require("nexttake.files")
local osc = require("nexttake.osc")
local tasks = require("nexttake.tasks")

local asking = {}

local LICENCE = [[
nexttake's models are for NON-COMMERCIAL use only (CC BY-NC-SA 4.0).

Do not use their takes in paid work. Go on?]]

function asking.licence()
  if reaper.GetExtState("nexttake", "licence") == "" and tasks.confirm(LICENCE) then
    reaper.SetExtState("nexttake", "licence", "accepted", true)
  end
  return reaper.GetExtState("nexttake", "licence") ~= ""
end

-- `fields` are { key, caption, default }. The answers are remembered under `name`.
local function form(name, title, fields)
  local last, captions, values = files.decode(reaper.GetExtState("nexttake", name)), {}, {}
  for i, field in ipairs(fields) do captions[i], values[i] = field[2], last[field[1]] or field[3] end
  local ok, text = reaper.GetUserInputs(title, #fields,
    table.concat(captions, ",") .. ",extrawidth=160,separator=\n", table.concat(values, "\n"))
  if not ok then return nil end
  local next_answer = (text .. "\n"):gmatch("[ \t]*(.-)[ \t]*\n")
  for _, field in ipairs(fields) do last[field[1]] = next_answer() or "" end
  reaper.SetExtState("nexttake", name, files.encode(last), true)
  return last
end

function asking.edit(has_stem_track)
  local answers = form("edit", has_stem_track and "Edit stem: the other selected track" or "Edit stem", {
    { "stem", "Stem (vocals / drums / bass / other / all)", "vocals" },
    { "target", "New instrument", "a smooth violin" },
    { "takes", "Takes", "1" },
    { "parts", "Part on a new track too (y / n)", "n" },
  })
  return answers and {
    kind = "edit", label = answers.target, stem = answers.stem, target = answers.target,
    parts = answers.parts:match("^[yY]"), ["key.takes"] = answers.takes ~= "" and answers.takes or nil,
  }
end

local LENGTH = { "length", "Length (8 bars / 30 s)", "8 bars" }

-- Returns the order, and a function that completes it for a timeline position. A session's stretch has only a length.
function asking.continuation(proj, is_stretch)
  local answers = is_stretch and form("stretch", "Next stretch", { LENGTH }) or not is_stretch
    and form("continue", "Continue piano", {
      LENGTH,
      { "takes", "Takes", "3" },
      { "preset", "Preset (optional)", "" },
      { "grid", "On the project's grid (y / n)", "n" },
    })
  if not answers then return nil end
  local number, unit = answers.length:lower():match("^([%d.,]+)%s*(%a*)$")
  number = number and tonumber((number:gsub(",", ".")))
  local in_bars = number and unit ~= "" and ("bars"):find(unit, 1, true) == 1
  if not (in_bars and number % 1 == 0 or number and (unit == "secs" or ("seconds"):find(unit, 1, true) == 1)) then
    tasks.fail(("\"%s\" is not a length. Give whole bars or seconds, such as 8 bars or 30 s."):format(answers.length))
  end
  local order = { kind = "continue", label = "continuation" }
  for _, key in ipairs({ "takes", "preset" }) do order["key." .. key] = answers[key] ~= "" and answers[key] or nil end
  return order, function(position)
    local beats, bar = reaper.TimeMap2_timeToBeats(proj, position + 1e-9) -- a bar line is its bar's start
    order.seconds = in_bars and reaper.TimeMap2_beatsToTime(proj, beats, bar + math.floor(number)) - position or number
    if (answers.grid or ""):match("^[yY]") then
      order["key.bpm"] = select(3, reaper.TimeMap_GetTimeSigAtTime(proj, position))
      order["key.downbeat"] = reaper.TimeMap2_beatsToTime(proj, 0, bar) - position
    end
  end
end

function asking.edit_preset(has_stem_track)
  local presets, entries = {}, {}
  for _, reply in ipairs(daemon.query("presets").replies) do
    if reply[2] == "edit" then
      presets[#presets + 1] = reply
      entries[#entries + 1] = ("%s: %s"):format(reply[1], reply[3]):gsub("[|&]", " "):gsub("^[#!<>]+", "")
    end
  end
  local x, y = reaper.GetMousePosition()
  gfx.init("nexttake", 0, 0, 0, x, y) -- a menu needs a window
  local preset = presets[math.floor(gfx.showmenu(table.concat(entries, "|")))]
  gfx.quit()
  if not preset then return nil end
  local sets = osc.pairs(preset, 3)
  local order = sets.stem and sets.target and { kind = "edit", label = sets.target, stem = "", target = "" }
    or asking.edit(has_stem_track)
  if order then order["key.preset"] = preset[1] end
  return order
end

return asking
