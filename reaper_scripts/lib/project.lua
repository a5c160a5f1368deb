-- Finding things in projects, and changing them in one undo step.
local files = require("nexttake.files")

local project = {}

local function listed(count, get, owner)
  local all = {}
  for index = 0, count(owner) - 1 do all[#all + 1] = get(owner, index) end
  return all
end

function project.tracks(proj)
  return listed(reaper.CountTracks, reaper.GetTrack, proj)
end

function project.items(track)
  return listed(reaper.CountTrackMediaItems, reaper.GetTrackMediaItem, track)
end

function project.selected_items(proj)
  local selected = {}
  for _, item in ipairs(listed(reaper.CountMediaItems, reaper.GetMediaItem, proj)) do
    if reaper.IsMediaItemSelected(item) then selected[#selected + 1] = item end
  end
  return selected
end

function project.span(item)
  local position = reaper.GetMediaItemInfo_Value(item, "D_POSITION")
  return position, position + reaper.GetMediaItemInfo_Value(item, "D_LENGTH")
end

-- The part of an item within a stretch of the timeline, or nil.
function project.overlap(item, from, to)
  local start, stop = project.span(item)
  start, stop = math.max(start, from), math.min(stop, to)
  if stop - start > 1e-4 then return start, stop end
end

function project.take_text(take, key, value)
  return (select(2, reaper.GetSetMediaItemTakeInfo_String(take, key, value or "", value ~= nil)))
end

function project.take(proj, guid)
  return guid and reaper.ValidatePtr2(0, proj, "ReaProject*") and reaper.GetMediaItemTakeByGUID(proj, guid) or nil
end

function project.track(proj, guid)
  for _, track in ipairs(project.tracks(proj)) do
    if reaper.GetTrackGUID(track) == guid then return track end
  end
end

-- Changes when a take no longer sounds as it did from its start. Moving or renaming it leaves it the same.
function project.fingerprint(take)
  local values = {
    files.number(reaper.GetMediaItemInfo_Value(reaper.GetMediaItemTake_Item(take), "D_LENGTH")),
    tostring((select(4, reaper.PCM_Source_GetSectionInfo(reaper.GetMediaItemTake_Source(take))))),
    reaper.GetTakeNumStretchMarkers(take),
  }
  for _, key in ipairs({ "D_STARTOFFS", "D_PLAYRATE", "D_PITCH", "I_CHANMODE" }) do
    values[#values + 1] = files.number(reaper.GetMediaItemTakeInfo_Value(take, key))
  end
  return table.concat(values, " ")
end

-- A mark that follows the project through Save As. A tab's pointer would not do: it outlives the project in it.
function project.tag(proj)
  local _, tag = reaper.GetProjExtState(proj, "nexttake", "tag")
  if tag == "" then
    tag = files.unique()
    reaper.SetProjExtState(proj, "nexttake", "tag", tag)
  end
  return tag
end

-- The open project that has the most of a job's marks, or nil.
function project.of(job)
  local best, most = nil, 0
  for index = 0, math.huge do
    local proj, file = reaper.EnumProjects(index)
    if not proj then break end
    local marks = (project.take(proj, job.take) and 1 or 0)
      + (select(2, reaper.GetProjExtState(proj, "nexttake", "tag")) == job.tag and 1 or 0)
      + (file ~= "" and file == job.file and 1 or 0)
    if marks > most then best, most = proj, marks end
  end
  return best
end

-- Runs `change` as one undo step, or as none if it has no label because it leaves nothing behind.
function project.change(proj, label, change)
  reaper.Undo_BeginBlock2(proj)
  reaper.PreventUIRefresh(1)
  local ok, result = pcall(change)
  reaper.PreventUIRefresh(-1)
  reaper.Undo_EndBlock2(proj, label or "", label and -1 or 0)
  if not ok then error(result, 0) end
  if label then reaper.UpdateArrange() end
  return result
end

-- A new track just below `above`, or last if that is nil.
function project.new_track(proj, above, name)
  local index = above and math.floor(reaper.GetMediaTrackInfo_Value(above, "IP_TRACKNUMBER"))
    or reaper.CountTracks(proj)
  local current = reaper.EnumProjects(-1)
  if current ~= proj then reaper.SelectProjectInstance(proj) end -- tracks go into the active tab
  reaper.InsertTrackAtIndex(index, false)
  if current ~= proj then reaper.SelectProjectInstance(current) end
  local track = reaper.GetTrack(proj, index)
  reaper.GetSetMediaTrackInfo_String(track, "P_NAME", name, true)
  local depth = above and reaper.GetMediaTrackInfo_Value(above, "I_FOLDERDEPTH") or 0
  if depth < 0 then -- it closed a folder, in which the new track belongs too
    reaper.SetMediaTrackInfo_Value(above, "I_FOLDERDEPTH", 0)
    reaper.SetMediaTrackInfo_Value(track, "I_FOLDERDEPTH", depth)
  end
  return track
end

-- With no loop and no fades, whatever the user's defaults for new items are.
function project.plain_item(item, position, length)
  for key, value in pairs({
    D_POSITION = position, D_LENGTH = length, B_LOOPSRC = 0,
    D_FADEINLEN = 0, D_FADEOUTLEN = 0, D_FADEINLEN_AUTO = 0, D_FADEOUTLEN_AUTO = 0,
  }) do
    reaper.SetMediaItemInfo_Value(item, key, value)
  end
  return item
end

function project.add_take(item, source)
  local take = reaper.AddTakeToMediaItem(item)
  reaper.SetMediaItemTake_Source(take, source)
  return take
end

return project
