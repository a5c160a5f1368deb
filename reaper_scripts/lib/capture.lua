-- Writes what takes sound like to a float WAV, a few milliseconds' work at a time.
-- Item and take volume and pan are left out: they are copied to the result instead.
local files = require("nexttake.files")
local project = require("nexttake.project")
local tasks = require("nexttake.tasks")

local capture = {}

local CHUNK = 8192 -- samples
local RENDER_TO_NEW_TAKE = 41999

-- Whether the accessor can be trusted to give what the user hears.
local function is_plain(take)
  local source, item = reaper.GetMediaItemTake_Source(take), reaper.GetMediaItemTake_Item(take)
  local function value(key) return reaper.GetMediaItemTakeInfo_Value(take, key) end
  local reach = value("D_STARTOFFS") + reaper.GetMediaItemInfo_Value(item, "D_LENGTH")
  local looping = reaper.GetMediaItemInfo_Value(item, "B_LOOPSRC") ~= 0
    and (value("D_STARTOFFS") < 0 or reach > reaper.GetMediaSourceLength(source) + 1e-6)
  return value("D_PLAYRATE") == 1 and value("D_PITCH") == 0 and not looping
    and not reaper.PCM_Source_GetSectionInfo(source)
    and reaper.GetTakeNumStretchMarkers(take) + reaper.TakeFX_GetCount(take) + reaper.CountTakeEnvelopes(take) == 0
end

-- Renders a copy of the take, which is then deleted. Returns the rendered file.
local function render(proj, take)
  local item, track = reaper.GetMediaItemTake_Item(take), reaper.GetMediaItemTake_Track(take)
  return project.change(proj, nil, function()
    local selected, copy = project.selected_items(proj), reaper.AddMediaItemToTrack(track)
    local _ <close> = tasks.finally(function()
      reaper.DeleteTrackMediaItem(track, copy)
      for _, other in ipairs(selected) do reaper.SetMediaItemSelected(other, true) end
    end)
    local _, chunk = reaper.GetItemStateChunk(item, "", false)
    reaper.SetItemStateChunk(copy, (chunk:gsub("(\n%s*I?GUID )%b{}", function(key)
      return key .. reaper.genGuid("")
    end)), false)
    local twin = reaper.GetTake(copy, math.floor(reaper.GetMediaItemTakeInfo_Value(take, "IP_TAKENUMBER")))
    reaper.SetActiveTake(twin)
    for key, value in pairs({
      D_VOL = 1, B_MUTE = 0, C_LOCK = 0, I_GROUPID = 0, B_ALLTAKESPLAY = 0,
      D_FADEINLEN = 0, D_FADEOUTLEN = 0, D_FADEINLEN_AUTO = 0, D_FADEOUTLEN_AUTO = 0,
    }) do
      reaper.SetMediaItemInfo_Value(copy, key, value)
    end
    reaper.SetMediaItemTakeInfo_Value(twin, "D_VOL", 1)
    reaper.SetMediaItemTakeInfo_Value(twin, "D_PAN", 0)
    for _, other in ipairs(selected) do reaper.SetMediaItemSelected(other, false) end
    reaper.SetMediaItemSelected(copy, true)
    local before = reaper.CountTakes(copy)
    reaper.Main_OnCommandEx(RENDER_TO_NEW_TAKE, 0, proj)
    -- The file is deleted later, so it must be certain that it is not one of the user's.
    if reaper.CountTakes(copy) ~= before + 1 then
      tasks.fail("REAPER did not render the item. Glue it, then try again.")
    end
    return reaper.GetMediaSourceFileName(reaper.GetMediaItemTake_Source(reaper.GetTake(copy, before)))
  end)
end

-- Calls `use` with a take that plays the piece. Nothing is held from tick to tick, since the user works on.
local function with_take(proj, piece, use)
  local take = project.take(proj, piece.guid) or tasks.fail("The item was deleted while nexttake was reading it.")
  if not piece.rendered then return use(take) end
  local track = reaper.GetMediaItemTake_Track(take)
  local item = project.plain_item(reaper.AddMediaItemToTrack(track), 0, piece.length)
  local _ <close> = tasks.finally(function() reaper.DeleteTrackMediaItem(track, item) end)
  return use(project.add_take(item, reaper.PCM_Source_CreateFromFile(piece.rendered)))
end

local function format_of(take)
  local source = reaper.GetMediaItemTake_Source(take)
  local rate, channels = reaper.GetMediaSourceSampleRate(source), reaper.GetMediaSourceNumChannels(source)
  if rate < 1 or channels < 1 then tasks.fail("The item's media is offline. Bring it online, then try again.") end
  return { rate = rate, channels = channels }
end

function capture.header(frames, format)
  local frame = 4 * format.channels
  if frames * frame > 0xFFFFFF00 then tasks.fail("The item is too long. Split it, and select a part.") end
  return string.pack("<c4I4c8I4I2I2I4I4I2I2c4I4", "RIFF", 36 + frames * frame, "WAVEfmt ", 16, 3, format.channels,
    format.rate, format.rate * frame, frame, 32, "data", frames * frame)
end

local function samples_of(take, piece, format, first, count, buffer)
  local accessor = reaper.CreateTakeAudioAccessor(take)
  buffer.clear() -- what lies outside the item is left unwritten
  local status = reaper.GetAudioAccessorSamples(
    accessor, format.rate, format.channels, (first - piece.first) / format.rate, count, buffer)
  reaper.DestroyAudioAccessor(accessor)
  if status < 0 then tasks.fail("REAPER cannot read the item's audio. Check that its file is online.") end
  return buffer.table(1, count * format.channels)
end

local function chunk_of(proj, pieces, format, first, count, buffer)
  local sum
  for _, piece in ipairs(pieces) do
    local from, to = math.max(first, piece.first), math.min(first + count, piece.last)
    if from < to then
      local samples = with_take(proj, piece, function(take)
        return samples_of(take, piece, format, from, to - from, buffer)
      end)
      if not sum and to - from == count then
        sum = samples
      else
        sum = sum or {}
        for i = #sum + 1, count * format.channels do sum[i] = 0 end
        local offset = (from - first) * format.channels
        for i, sample in ipairs(samples) do sum[offset + i] = sum[offset + i] + sample end
      end
    end
  end
  return sum and string.pack("<" .. ("f"):rep(#sum), table.unpack(sum)) or ("\0"):rep(4 * count * format.channels)
end

-- Writes the sum of `takes` from `start` to `stop`, in seconds after the timeline position `origin`.
-- Returns its format, which is the first take's unless one is given.
function capture.audio(proj, takes, origin, start, stop, path, format)
  local pieces = {}
  local _ <close> = tasks.finally(function()
    for _, piece in ipairs(pieces) do
      if piece.rendered then
        os.remove(piece.rendered)
        os.remove(reaper.GetPeakFileName(piece.rendered))
      end
    end
  end)
  for i, take in ipairs(takes) do
    local from, to = project.span(reaper.GetMediaItemTake_Item(take))
    local piece = { guid = project.take_text(take, "GUID"), length = to - from }
    pieces[i], piece.rendered = piece, not is_plain(take) and render(proj, take)
    format = format or with_take(proj, piece, format_of)
    piece.first = math.floor((from - origin) * format.rate + 0.5)
    piece.last = piece.first + math.ceil(piece.length * format.rate - 1e-3)
  end
  local first, last = math.floor(start * format.rate + 0.5), math.ceil(stop * format.rate - 1e-3)
  local file <close> = files.checked(path, io.open(path, "wb"))
  files.checked(path, file:write(capture.header(last - first, format)))
  local buffer, step = reaper.new_array(CHUNK), CHUNK // format.channels
  for frame = first, last - 1, step do
    files.checked(path, file:write(chunk_of(proj, pieces, format, frame, math.min(step, last - frame), buffer)))
    tasks.breathe()
  end
  files.checked(path, file:flush())
  return format
end

return capture
