-- Puts a finished job's takes on the timeline, as one undo step.
local files = require("nexttake.files")
local jobs = require("nexttake.jobs")
local midi = require("nexttake.midi")
local project = require("nexttake.project")
local tasks = require("nexttake.tasks")

local landing = {}

local LAST_REQUEST = "P_EXT:nexttake"
local AUTOMATIC_FADE = 0.05 -- seconds; a longer fade-out is the user's own

local function missing(path)
  tasks.fail(("The take %s cannot be opened. Check that it is still there, then import it by hand."):format(path))
end

local function with_peaks(path)
  local source = reaper.file_exists(path) and reaper.PCM_Source_CreateFromFile(path) or missing(path)
  local _ <close> = tasks.finally(function() reaper.PCM_Source_Destroy(source) end)
  if reaper.PCM_Source_BuildPeaks(source, 0) ~= 0 then
    while reaper.PCM_Source_BuildPeaks(source, 1) ~= 0 do tasks.breathe() end
    reaper.PCM_Source_BuildPeaks(source, 2)
  end
end

local function is_midi(job)
  return job.medium == "midi" or job.kind == "transcribe"
end

local function copy_values(kind, from, to, keys)
  local get, set = reaper["Get" .. kind .. "Info_Value"], reaper["Set" .. kind .. "Info_Value"]
  for _, key in ipairs(from and keys or {}) do set(to, key, get(from, key)) end
end

-- A new track under the source's that sounds like it.
local function track_below(proj, track, name)
  local new = project.new_track(proj, track, name)
  -- Under a folder's own track the new one is inside it, and already passes through all that.
  if track and reaper.GetMediaTrackInfo_Value(track, "I_FOLDERDEPTH") <= 0 then
    copy_values("MediaTrack", track, new, { "D_VOL", "D_PAN", "I_NCHAN" })
    for index = 0, reaper.TrackFX_GetCount(track) - 1 do reaper.TrackFX_CopyToTrack(track, index, new, index, false) end
  end
  return new
end

local function is_free(track, position, length)
  for _, item in ipairs(project.items(track)) do
    if project.overlap(item, position, position + length) then return false end
  end
  return true
end

-- Adds each of the job's files of one kind ("path" or "part") as a take, and makes the first one active.
local function add_takes(job, kind, item, source)
  local first
  for number = 1, job.takes do
    local take
    if is_midi(job) then
      local path = job["midi." .. number]
      take = midi.add_take(item, midi.decode(files.read(path) or missing(path)), (project.span(item)))
    else
      take = project.add_take(item, reaper.PCM_Source_CreateFromFile(job[kind .. "." .. number]))
    end
    if job.kind ~= "transcribe" then
      copy_values("MediaItemTake", source, take, { "D_VOL", "D_PAN" })
    end
    project.take_text(take, "P_NAME", ("%s %d"):format(job.label, reaper.CountTakes(item)))
    first = first or take
    if kind == "path" then
      job.into = job.kind ~= "edit" and project.take_text(first, "GUID") or nil
      project.take_text(take, LAST_REQUEST, jobs.recipe(job))
    end
  end
  reaper.SetActiveTake(first)
end

local function new_item(track, position, length, source)
  local item = project.plain_item(reaper.AddMediaItemToTrack(track), position, length)
  local from = source and reaper.GetMediaItemTake_Item(source)
  copy_values("MediaItem", from, item, { "D_VOL" })
  return item
end

-- Each returns the item for the takes. `source` is nil if the item is gone or has changed.
local homes = {}

function homes.edit(proj, job, track, position, source)
  if job.parts and job["part.1"] then
    local item = new_item(track_below(proj, track, job.label), position, job.length, source)
    add_takes(job, "part", item, source)
    reaper.SetMediaItemInfo_Value(item, "B_MUTE", 1) -- the take already has the part in it
  end
  return source and reaper.GetMediaItemTake_Item(source)
    or new_item(track_below(proj, track, job.label), position, job.length)
end

function homes.continue(proj, job, track, position, source)
  local earlier = project.take(proj, job.into)
  if earlier then return reaper.GetMediaItemTake_Item(earlier) end
  if source and job.stop > job.length - 1e-6 then
    for _, key in ipairs({ "D_FADEOUTLEN", "D_FADEOUTLEN_AUTO" }) do
      local item = reaper.GetMediaItemTake_Item(source)
      if reaper.GetMediaItemInfo_Value(item, key) <= AUTOMATIC_FADE then reaper.SetMediaItemInfo_Value(item, key, 0) end
    end
  end
  if not (track and is_free(track, position + job.stop, job.seconds)) then
    track = track_below(proj, track, job.label)
  end
  return new_item(track, position + job.stop, job.seconds, source)
end

homes.next, homes.play = homes.continue, homes.continue

function homes.transcribe(proj, job, track, position)
  return new_item(project.new_track(proj, track, job.label), position + job.start, job.stop - job.start)
end

-- The slow part, which changes nothing.
function landing.prepare(job)
  for number = 1, job.takes do
    if not is_midi(job) then with_peaks(job["path." .. number]) end
    if job.parts and job["part." .. number] then with_peaks(job["part." .. number]) end
    if job.medium == "midi" then os.remove(job["path." .. number]) end -- MIDI was asked for, so its audio is scratch
  end
end

local function unchanged_source(proj, job)
  local source = project.take(proj, job.take)
  return source and project.fingerprint(source) == job.fingerprint and source or nil
end

local function is_wanted(proj, job)
  local news = not project.take(proj, job.take) and "its item is gone"
    or not unchanged_source(proj, job) and "its item has changed"
    or job.session ~= jobs.session() and "it was asked for before REAPER closed"
  local file = job[is_midi(job) and "midi.1" or "path.1"]
  return not news or tasks.confirm(
    ("The take \"%s\" is ready, but %s. Add it to the project?\n\nIt is kept as %s"):format(job.label, news, file))
end

-- A stretch follows the session's latest one, which may have landed since this one was asked for.
local function follow_session(proj, job)
  local session = jobs.piano_session(proj)
  local last = session.name == job.name and project.take(proj, session.take)
  if last and not job.into then
    local start, stop = project.span(reaper.GetMediaItemTake_Item(last))
    job.take, job.fingerprint = session.take, project.fingerprint(last)
    job.stop, job.length = session.stop, stop - start
  end
  if job.kind == "play" and job.medium == "midi" then
    job.seconds = midi.decode(files.read(job["midi.1"]) or missing(job["midi.1"])).seconds
  elseif job.kind == "play" then
    local source = reaper.PCM_Source_CreateFromFile(job["path.1"])
    job.seconds = reaper.GetMediaSourceLength(source)
    reaper.PCM_Source_Destroy(source)
  end
end

function landing.land(proj, job)
  if job.name then follow_session(proj, job) end
  if not is_wanted(proj, job) then return end
  project.change(proj, "nexttake: " .. job.label, function()
    local present, source = project.take(proj, job.take), unchanged_source(proj, job)
    local track = present and reaper.GetMediaItemTake_Track(present) or project.track(proj, job.track)
    local position = source and project.span(reaper.GetMediaItemTake_Item(source)) or job.position
    add_takes(job, "path", homes[job.kind](proj, job, track, position, source), source)
    if job.name then
      jobs.piano_session(proj, { name = job.name, take = job.into, stop = job.seconds, stretches = 1 })
    elseif source and job.kind ~= "transcribe" then
      project.take_text(source, LAST_REQUEST, jobs.recipe(job))
    end
  end)
end

-- The last request that made this take or was made of it, or nil.
function landing.last_request(take)
  local recipe = files.decode(project.take_text(take, LAST_REQUEST))
  return recipe.kind and recipe or nil
end

return landing
