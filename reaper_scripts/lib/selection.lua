-- What the user has selected, as regions: a take, and a start and stop in seconds from its item's start.
local project = require("nexttake.project")
local tasks = require("nexttake.tasks")

local selection = {}

local function add(regions, item, from, to)
  local start, stop = project.overlap(item, from, to)
  if not start then return end
  local take, position = reaper.GetActiveTake(item), project.span(item)
  regions.any = true
  if take then regions[#regions + 1] = { take = take, start = start - position, stop = stop - position } end
end

local function razor_areas(proj, regions)
  for _, track in ipairs(project.tracks(proj)) do
    local _, areas = reaper.GetSetMediaTrackInfo_String(track, "P_RAZOREDITS", "", false)
    for from, to, envelope in areas:gmatch('(%S+) (%S+) "(.-)"') do
      for _, item in ipairs(envelope == "" and project.items(track) or {}) do
        add(regions, item, tonumber(from), tonumber(to))
      end
    end
  end
end

local function selected_tracks(proj)
  local tracks = {}
  for _, track in ipairs(project.tracks(proj)) do
    if reaper.IsTrackSelected(track) then tracks[#tracks + 1] = track end
  end
  return tracks
end

-- Razor areas; or else the selected items within the time selection; or else those items whole; or else the time
-- selection on the selected tracks.
function selection.regions(proj)
  local regions, items = {}, project.selected_items(proj)
  local from, to = reaper.GetSet_LoopTimeRange2(proj, false, false, 0, 0, false)
  razor_areas(proj, regions)
  for _, range in ipairs({ { from, to }, { -math.huge, math.huge } }) do
    for _, item in ipairs(regions.any and {} or items) do add(regions, item, range[1], range[2]) end
  end
  for _, track in ipairs(regions.any and {} or selected_tracks(proj)) do
    for _, item in ipairs(project.items(track)) do add(regions, item, from, to) end
  end
  if #regions > 0 then return regions end
  tasks.fail(regions.any and "The selected item is empty. Select one that holds audio or MIDI."
    or "Nothing is selected. Select an item, or draw a razor area, then try again.")
end

function selection.audio_regions(proj)
  local regions = {}
  for _, region in ipairs(selection.regions(proj)) do
    if not reaper.TakeIsMIDI(region.take) then regions[#regions + 1] = region end
  end
  return #regions > 0 and regions or tasks.fail("This action needs audio. Select an audio item, or render the MIDI.")
end

-- Of exactly two selected tracks, the one that the regions are not on.
function selection.stem_track(proj, regions)
  local tracks, own = selected_tracks(proj), reaper.GetMediaItemTake_Track(regions[1].take)
  for _, region in ipairs(regions) do
    if reaper.GetMediaItemTake_Track(region.take) ~= own then return nil end
  end
  if #tracks ~= 2 then return nil end
  return tracks[1] == own and tracks[2] or tracks[2] == own and tracks[1] or nil
end

return selection
