-- The double's projects, and the part of the ReaScript API that reads and changes them.
local media = require("media")

local world, api = { projects = {}, accessors = 0 }, {}
local PPQ = 960

function api.genGuid() return ("{%08X-%08X-%08X}"):format(math.random(1 << 31), math.random(1 << 31), os.time()) end

local function index_of(list, wanted)
  for index, value in ipairs(list) do
    if value == wanted then return index end
  end
end

local function or_current(proj) return proj ~= 0 and proj or world.current end

local function kill(object)
  object.dead = true
  for _, child in ipairs(object.takes or object.items or object.tracks or {}) do kill(child) end
end

-- 120 bpm in 4/4 for the first 4 s, then `bpm`.
function world.project(folder, file, bpm)
  world.current = { type = "ReaProject", tracks = {}, state = {}, undo = {}, folder = folder, file = file or "",
    bpm = bpm or 120, selection = { 0, 0 } }
  table.insert(world.projects, world.current)
  return world.current
end

function world.close(proj)
  kill(table.remove(world.projects, index_of(world.projects, proj)))
  world.current = world.projects[1]
end

function world.track(index)
  local track = { type = "MediaTrack", project = world.current, items = {}, guid = api.genGuid(), fx = 0,
    P_RAZOREDITS = "", P_NAME = "", D_VOL = 1, D_PAN = 0, I_NCHAN = 2, I_FOLDERDEPTH = 0, B_MAINSEND = 1 }
  table.insert(world.current.tracks, index or #world.current.tracks + 1, track)
  return track
end

local function assign(object, values)
  for key, value in pairs(values or {}) do object[key] = value end
  return object
end

-- A selected item that plays a file.
function world.item(track, path, item_values, take_values)
  local item, source = api.AddMediaItemToTrack(track), api.PCM_Source_CreateFromFile(path)
  assign(item, { D_LENGTH = source.frames / source.rate, selected = true })
  assign(api.AddTakeToMediaItem(assign(item, item_values)), take_values).source = source
  return item
end

local function quarters(proj, time) return time < 4 and 2 * time or 8 + (time - 4) * proj.bpm / 60 end
local function seconds(proj, qn) return qn < 8 and qn / 2 or 4 + (qn - 8) * 60 / proj.bpm end

function api.TimeMap2_timeToBeats(proj, time) return quarters(proj, time) % 4, math.floor(quarters(proj, time) / 4) end
function api.TimeMap2_beatsToTime(proj, beats, bar) return seconds(proj, 4 * bar + beats) end

function api.TimeMap_GetTimeSigAtTime(proj, time) return 4, 4, time < 4 and 120 or proj.bpm end

function api.EnumProjects(index)
  local proj = index == -1 and world.current or world.projects[index + 1]
  return proj, proj and proj.file
end
function api.SelectProjectInstance(proj) world.current = proj end
function api.ValidatePtr2(_, pointer, kind) return not pointer.dead and pointer.type .. "*" == kind end
function api.GetProjectPathEx(proj) return proj.folder end
function api.SetProjExtState(proj, name, key, value) proj.state[name .. key] = value end
function api.GetProjExtState(proj, name, key) return 1, proj.state[name .. key] or "" end
function api.GetSet_LoopTimeRange2(proj, set, _, from, to)
  if set then proj.selection = { from, to } end
  return table.unpack(proj.selection)
end
function api.Undo_BeginBlock2(proj) proj.depth = (proj.depth or 0) + 1 end
function api.Undo_EndBlock2(proj, label, flags)
  proj.depth = proj.depth - 1
  if flags ~= 0 then table.insert(proj.undo, label) end
end

function api.CountTracks(proj) return #or_current(proj).tracks end
function api.GetTrack(proj, index) return or_current(proj).tracks[index + 1] end
function api.InsertTrackAtIndex(index) world.track(index + 1) end
function api.DeleteTrack(track) kill(table.remove(track.project.tracks, index_of(track.project.tracks, track))) end
function api.GetTrackGUID(track) return track.guid end
function api.IsTrackSelected(track) return track.selected == true end
function api.TrackFX_GetCount(track) return track.fx end
function api.TrackFX_CopyToTrack(_, _, to) to.fx = to.fx + 1 end
function api.CountTrackMediaItems(track) return #track.items end
function api.GetTrackMediaItem(track, index) return track.items[index + 1] end

local function all_items(proj)
  local items = {}
  for _, track in ipairs(or_current(proj).tracks) do table.move(track.items, 1, #track.items, #items + 1, items) end
  return items
end

function api.CountMediaItems(proj) return #all_items(proj) end
function api.GetMediaItem(proj, index) return all_items(proj)[index + 1] end
function api.IsMediaItemSelected(item) return item.selected == true end
function api.SetMediaItemSelected(item, selected) item.selected = selected end
function api.GetMediaItemTrack(item) return item.track end

-- With REAPER's defaults: looped, and with short fades.
function api.AddMediaItemToTrack(track)
  table.insert(track.items, { type = "MediaItem", track = track, takes = {}, D_POSITION = 0, D_LENGTH = 0, D_VOL = 1,
    B_LOOPSRC = 1, B_MUTE = 0, C_LOCK = 0, I_GROUPID = 0, B_ALLTAKESPLAY = 0, D_FADEINLEN = 0.01, D_FADEOUTLEN = 0.01,
    D_FADEINLEN_AUTO = 0, D_FADEOUTLEN_AUTO = 0 })
  return track.items[#track.items]
end
function api.DeleteTrackMediaItem(track, item) kill(table.remove(track.items, assert(index_of(track.items, item)))) end

function api.AddTakeToMediaItem(item)
  table.insert(item.takes, { type = "MediaItem_Take", item = item, GUID = api.genGuid(), P_NAME = "", fx = 0,
    markers = 0, D_STARTOFFS = 0, D_PLAYRATE = 1, D_PITCH = 0, B_PPITCH = 1, D_VOL = 1, D_PAN = 0, I_CHANMODE = 0 })
  item.active = item.active or 1
  return item.takes[#item.takes]
end
function api.CountTakes(item) return #item.takes end
function api.GetTake(item, index) return item.takes[index + 1] end
function api.GetActiveTake(item) return item.takes[item.active] end
function api.SetActiveTake(take) take.item.active = index_of(take.item.takes, take) end
function api.GetMediaItemTake_Item(take) return take.item end
function api.GetMediaItemTake_Track(take) return take.item.track end
function api.GetMediaItemTake_Source(take) return take.source end
function api.SetMediaItemTake_Source(take, source) take.source = source end
function api.GetTakeNumStretchMarkers(take) return take.markers end
function api.CountTakeEnvelopes() return 0 end
function api.TakeFX_GetCount(take) return take.fx end
function api.TakeFX_AddByName(take) take.fx = take.fx + 1 end
function api.GetMediaItemTakeByGUID(proj, guid)
  for _, item in ipairs(all_items(proj)) do
    for _, take in ipairs(item.takes) do
      if take.GUID == guid then return take end
    end
  end
end

local function get(object, key)
  if key == "IP_TRACKNUMBER" then return index_of(object.project.tracks, object) + 0.0 end
  if key == "IP_TAKENUMBER" then return index_of(object.item.takes, object) - 1.0 end
  return assert(object[key], key) + 0.0
end
local function set(object, key, value) object[key] = assert(object[key], key) and value end
local function text(object, key, value, is_set)
  assert(object[key] or key:match("^P_EXT:"), key)
  if is_set then object[key] = value end
  return object[key] ~= nil, object[key] or ""
end
for _, kind in ipairs({ "MediaTrack", "MediaItem", "MediaItemTake" }) do
  api["Get" .. kind .. "Info_Value"], api["Set" .. kind .. "Info_Value"] = get, set
  api["GetSet" .. kind .. "Info_String"] = text
end

local chunked = {}
function api.GetItemStateChunk(item)
  local lines = { "<ITEM", "IID " .. #chunked + 1, "IGUID " .. api.genGuid() }
  table.insert(chunked, item)
  for _, take in ipairs(item.takes) do table.insert(lines, "GUID " .. take.GUID) end
  return true, table.concat(lines, "\n") .. "\n>\n"
end
function api.SetItemStateChunk(item, chunk)
  local from, guids = chunked[tonumber(chunk:match("IID (%d+)"))], chunk:gmatch("\nGUID (%b{})")
  assign(assign(item, from), { track = item.track, takes = {} })
  for index, take in ipairs(from.takes) do
    item.takes[index] = assign(assign({}, take), { item = item, GUID = guids() })
  end
end

function api.Main_OnCommandEx(command, _, proj)
  assert(command == 41999)
  for _, item in ipairs(all_items(proj)) do
    if item.selected then
      local path = ("%s/render %d.wav"):format(proj.folder, math.random(1 << 30))
      media.render(item.takes[item.active], path)
      api.AddTakeToMediaItem(item).source = api.PCM_Source_CreateFromFile(path)
      item.active = #item.takes
    end
  end
end

function api.PCM_Source_CreateFromFile(path) return assign(media.open(path), { type = "PCM_source" }) end
function api.PCM_Source_CreateFromType() return { type = "PCM_source" } end
function api.PCM_Source_Destroy(source) source.dead = true end
function api.PCM_Source_GetSectionInfo(source) return source.reversed == true, 0, 0, source.reversed == true end
function api.GetMediaSourceFileName(source) return source.file or "" end
function api.GetMediaSourceSampleRate(source) return source.rate or 0 end
function api.GetMediaSourceNumChannels(source) return source.channels or 0 end
function api.GetMediaSourceLength(source) return source.quarters or source.frames / source.rate, source.notes ~= nil end
function api.GetPeakFileName(path) return path .. ".reapeaks" end
function api.PCM_Source_BuildPeaks(source, mode)
  source.work = mode == 0 and 3 or source.work - 1
  if mode == 2 then assert(io.open(api.GetPeakFileName(source.file), "w")):close() end
  return source.work
end

function api.new_array(size)
  local array = { type = "reaper.array", size = size, values = {} }
  function array.clear() array.values = {} end
  function array.table(offset, count)
    assert(offset == 1 and count <= size)
    for i = #array.values + 1, count do array.values[i] = 0.0 end
    return table.move(array.values, 1, count, 1, {})
  end
  return array
end

function api.CreateTakeAudioAccessor(take)
  world.accessors = world.accessors + 1
  return { type = "AudioAccessor", take = take }
end
function api.DestroyAudioAccessor() world.accessors = world.accessors - 1 end

-- Knows only what is documented: start offset and channel mode. Rate, loops, reversal and FX are ignored.
function api.GetAudioAccessorSamples(accessor, rate, channels, start, frames, array)
  local take = accessor.take
  assert(rate == take.source.rate and channels == take.source.channels and frames * channels <= array.size)
  frames = math.min(frames, math.ceil((take.item.D_LENGTH - start) * rate - 1e-3))
  array.values = media.channel_mode(
    media.read(take.source, math.floor((take.D_STARTOFFS + start) * rate + 0.5), frames), take.I_CHANMODE)
  return 1
end

local function origin(take) return quarters(take.item.track.project, take.item.D_POSITION) - 2 * take.D_STARTOFFS end

function api.CreateNewMIDIItemInProj(track, from, to)
  local item = assign(api.AddMediaItemToTrack(track), { D_POSITION = from, D_LENGTH = to - from })
  local length = quarters(track.project, to) - quarters(track.project, from)
  api.AddTakeToMediaItem(item).source = { type = "PCM_source", notes = {}, controls = {}, quarters = length }
  return item
end
function api.TakeIsMIDI(take) return take.source.notes ~= nil end
function api.MIDI_GetPPQPosFromProjQN(take, qn) return (qn - origin(take)) * PPQ * take.D_PLAYRATE end
function api.MIDI_GetPPQPosFromProjTime(take, time)
  return api.MIDI_GetPPQPosFromProjQN(take, quarters(take.item.track.project, time))
end
function api.MIDI_GetProjTimeFromPPQPos(take, ppq)
  return seconds(take.item.track.project, origin(take) + ppq / PPQ / take.D_PLAYRATE)
end
function api.MIDI_CountEvts(take) return 1, #take.source.notes, #take.source.controls, 0 end
function api.MIDI_GetNote(take, index) return true, false, table.unpack(take.source.notes[index + 1]) end
function api.MIDI_GetCC(take, index) return true, false, table.unpack(take.source.controls[index + 1]) end
function api.MIDI_InsertNote(take, _, muted, from, to, channel, pitch, velocity)
  table.insert(take.source.notes, { muted, math.floor(from + 0.5), math.floor(to + 0.5), channel, pitch, velocity })
end
function api.MIDI_Sort() end

return { world = world, api = api }
