-- The jobs that REAPER has asked for and not yet received. Each is a file, so it outlives the action and REAPER.
--
-- A job is a flat record. What to do: kind, label, start and stop within the item, the source's `take`, and the
-- request's keys under "key.". Where it came from: tag, file, folder, track, position, length, fingerprint.
local daemon = require("nexttake.daemon")
local files = require("nexttake.files")
local project = require("nexttake.project")

local jobs = {}

local FOLDER = daemon.home .. "/reaper"

-- The same for all actions until REAPER quits.
function jobs.session()
  if reaper.GetExtState("nexttake", "session") == "" then
    reaper.SetExtState("nexttake", "session", files.unique(), false)
  end
  return reaper.GetExtState("nexttake", "session")
end

-- A file that goes when its job does.
function jobs.scratch(job, suffix)
  return ("%s/%s.%s%s"):format(FOLDER, job.id, files.unique(), suffix)
end

function jobs.save(job)
  reaper.RecursiveCreateDirectory(FOLDER, 0)
  files.write(("%s/%s.job"):format(FOLDER, job.id), files.encode(job))
end

-- What was asked, without the files of one run.
local function order_of(job)
  local order = {}
  for _, key in ipairs({
    "kind", "label", "seconds", "stem", "target", "stem_track", "parts", "into", "take", "start", "stop",
    "fingerprint", "key.preset", "key.seed", "key.takes", "key.bpm", "key.downbeat", "key.again", "name",
  }) do
    order[key] = job[key]
  end
  return order
end

-- As text that a take can carry, to be asked again.
function jobs.recipe(job)
  return files.encode(order_of(job))
end

function jobs.add(proj, region, order)
  local job, take = order_of(order), region.take
  local position, stop = project.span(reaper.GetMediaItemTake_Item(take))
  local serial = (tonumber(reaper.GetExtState("nexttake", "serial")) or 0) + 1 -- so that ids sort as they were asked
  reaper.SetExtState("nexttake", "serial", tostring(serial), false)
  job.id, job.session = ("reaper-%d-%s"):format(os.time(), ("%06x%s"):format(serial, files.unique():sub(1, 4))),
    jobs.session()
  job.tag, job.file, job.folder = project.tag(proj), select(2, reaper.EnumProjects(-1)), reaper.GetProjectPathEx(proj)
  job.take, job.fingerprint = project.take_text(take, "GUID"), project.fingerprint(take)
  job.track, job.medium = reaper.GetTrackGUID(reaper.GetMediaItemTake_Track(take)), "audio"
  job.position, job.length, job.start, job.stop = position, stop - position, region.start, region.stop
  if reaper.TakeIsMIDI(take) then job.medium = "midi" end
  jobs.save(job)
end

function jobs.all()
  local all = {}
  for _, name in ipairs(files.list(FOLDER, "%.job$")) do
    local job = files.decode(files.read(FOLDER .. "/" .. name) or "")
    if job.id then all[#all + 1] = job end
  end
  return all
end

function jobs.remove_scratch(job)
  for _, name in ipairs(files.list(FOLDER, "")) do
    if name:sub(1, #job.id + 1) == job.id .. "." and name ~= job.id .. ".job" then os.remove(FOLDER .. "/" .. name) end
  end
end

function jobs.remove(job)
  jobs.remove_scratch(job)
  os.remove(("%s/%s.job"):format(FOLDER, job.id))
  for _, key in ipairs({ "progress", "cancel", "stop" }) do reaper.DeleteExtState("nexttake", key .. job.id, false) end
end

-- The project's piano session: its `name`, and the `take` and `stop` at which its last stretch ends.
function jobs.piano_session(proj, record)
  if record then reaper.SetProjExtState(proj, "nexttake", "piano", files.encode(record)) end
  return files.decode(select(2, reaper.GetProjExtState(proj, "nexttake", "piano")))
end

-- What one action knows of a job and another must see: "progress", "cancel" or "stop".
function jobs.note(job, key, value)
  if value then reaper.SetExtState("nexttake", key .. job.id, value, false) end
  return reaper.GetExtState("nexttake", key .. job.id)
end

return jobs
