-- MIDI takes <-> standard MIDI files in real time, by way of the project's tempo map.
local project = require("nexttake.project")

local midi = {}

local TICKS = 10000 -- a second, in the files written here
local NOTE_OFF, NOTE_ON, CONTROL, SUSTAIN = 0x80, 0x90, 0xB0, 64

local function variable_length(value)
  local bytes = string.char(value & 127)
  while value > 127 do
    value = value >> 7
    bytes = string.char(value & 127 | 128) .. bytes
  end
  return bytes
end

-- The tick offsets of a looped item's passes.
local function passes(take, position, stop)
  if reaper.GetMediaItemInfo_Value(reaper.GetMediaItemTake_Item(take), "B_LOOPSRC") == 0 then return { 0 } end
  local quarter = reaper.MIDI_GetPPQPosFromProjQN(take, 1) - reaper.MIDI_GetPPQPosFromProjQN(take, 0)
  local period = reaper.GetMediaSourceLength(reaper.GetMediaItemTake_Source(take)) * quarter
    / reaper.GetMediaItemTakeInfo_Value(take, "D_PLAYRATE")
  local offsets = {}
  for pass = reaper.MIDI_GetPPQPosFromProjTime(take, position) // period,
    reaper.MIDI_GetPPQPosFromProjTime(take, stop) // period do
    offsets[#offsets + 1] = pass * period
  end
  return offsets, period
end

-- The notes and pedal that the take plays, as a file that starts with its item.
function midi.encode(take)
  local position, stop = project.span(reaper.GetMediaItemTake_Item(take))
  local transposed = math.floor(reaper.GetMediaItemTakeInfo_Value(take, "D_PITCH") + 0.5)
  local _, notes, controls = reaper.MIDI_CountEvts(take)
  local offsets, period = passes(take, position, stop)
  local events = {}
  local function tick(ppq)
    local time = math.min(math.max(reaper.MIDI_GetProjTimeFromPPQPos(take, ppq), position), stop)
    return math.floor((time - position) * TICKS + 0.5)
  end
  local function add(at, status, first, second)
    events[#events + 1] = { at = at, rank = status == NOTE_ON and math.huge or #events, status, first, second }
  end
  for _, offset in ipairs(offsets) do
    for index = 0, notes - 1 do
      local _, _, muted, from, to, _, pitch, velocity = reaper.MIDI_GetNote(take, index)
      from, to, pitch = tick(offset + from), tick(offset + math.min(to, period or to)), pitch + transposed
      if not muted and from < to and pitch >= 0 and pitch < 128 then
        add(from, NOTE_ON, pitch, velocity)
        add(to, NOTE_OFF, pitch, 0)
      end
    end
    for index = 0, controls - 1 do
      local _, _, muted, at, status, _, controller, value = reaper.MIDI_GetCC(take, index)
      if not muted and status == CONTROL and controller == SUSTAIN and at <= (period or at) then
        add(tick(offset + at), CONTROL, SUSTAIN, value)
      end
    end
  end
  table.sort(events, function(a, b) return a.at < b.at or a.at == b.at and a.rank < b.rank end)
  local parts, now, last = {}, 0, math.floor((stop - position) * TICKS + 0.5)
  for i, event in ipairs(events) do
    parts[i], now = variable_length(event.at - now) .. string.char(table.unpack(event)), event.at
  end
  local track = table.concat(parts) .. variable_length(last - now) .. "\xFF\x2F\0"
  return string.pack(">c4I4I2I2I2c4s4", "MThd", 6, 0, 1, TICKS // 2, "MTrk", track)
end

-- The notes of a file that the daemon wrote: one track, one tempo, nothing but notes.
function midi.decode(data)
  local division, at = string.unpack(">I2", data, 13), 23
  local function byte()
    at = at + 1
    return data:byte(at - 1)
  end
  local function number()
    local value = 0
    repeat
      local part = byte()
      value = value << 7 | part & 127
    until part < 128
    return value
  end
  local notes, sounding, now, period, status = {}, {}, 0, 0.5 / division, 0
  while at <= #data do
    now = now + number() * period
    if data:byte(at) > 127 then status = byte() end
    if status == 0xFF then
      local kind, size = byte(), number()
      if kind == 0x51 then period = string.unpack(">I3", data, at) / 1e6 / division end
      at = at + size
    elseif status == NOTE_ON then
      local note = { start = now, pitch = byte() }
      note.velocity, sounding[note.pitch], notes[#notes + 1] = byte(), note, note
    else
      local note = sounding[byte()]
      note.stop, at = now, at + 1
    end
  end
  notes.seconds = now
  return notes
end

-- Adds a take of these notes to an item. `origin` is the timeline position of their time 0.
function midi.add_take(item, notes, origin)
  -- REAPER makes an editable MIDI source only with an item, so one is made and gives its source away.
  local track = reaper.GetMediaItemTrack(item)
  local donor = reaper.CreateNewMIDIItemInProj(track, project.span(item))
  local blank = reaper.GetActiveTake(donor)
  local source = reaper.GetMediaItemTake_Source(blank)
  reaper.SetMediaItemTake_Source(blank, reaper.PCM_Source_CreateFromType("MIDI"))
  reaper.DeleteTrackMediaItem(track, donor)
  local take = project.add_take(item, source)
  for _, note in ipairs(notes) do
    reaper.MIDI_InsertNote(take, false, false, reaper.MIDI_GetPPQPosFromProjTime(take, origin + note.start),
      reaper.MIDI_GetPPQPosFromProjTime(take, origin + note.stop), 0, note.pitch, note.velocity, true)
  end
  reaper.MIDI_Sort(take)
  return take
end

return midi
