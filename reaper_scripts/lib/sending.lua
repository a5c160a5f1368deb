-- From a job to the daemon's takes: capture the source, send the request, follow the replies.
local capture = require("nexttake.capture")
local daemon = require("nexttake.daemon")
local files = require("nexttake.files")
local jobs = require("nexttake.jobs")
local midi = require("nexttake.midi")
local osc = require("nexttake.osc")
local project = require("nexttake.project")
local tasks = require("nexttake.tasks")

local sending = {}

local LONGEST_PROMPT = 180 -- seconds; a continuation listens to less than this

local function stem_takes(proj, job, position)
  local takes, track = {}, project.track(proj, job.stem_track)
  for _, item in ipairs(track and project.items(track) or {}) do
    local take = reaper.GetActiveTake(item)
    if take and not reaper.TakeIsMIDI(take) and reaper.GetMediaItemInfo_Value(item, "B_MUTE") == 0
      and project.overlap(item, position + job.start, position + job.stop) then
      takes[#takes + 1] = take
    end
  end
  return #takes > 0 and takes or tasks.fail("The second selected track has no audio here. Deselect it, or move it.")
end

-- Writes the job's source files, and sets the keys that name them.
function sending.prepare(job)
  local name = ("nexttake-%s-%s%s"):format(job.kind, job.id:sub(8), job.kind == "transcribe" and ".mid" or ".wav")
  reaper.RecursiveCreateDirectory(job.folder, 0)
  job["key.out"] = job.folder .. package.config:sub(1, 1) .. name
  if job.kind == "next" or job.kind == "play" then return end -- the session has its source already
  local proj = project.of(job)
  local take = proj and project.take(proj, job.take) or tasks.fail("The item was gone before it could be read.")
  local position = project.span(reaper.GetMediaItemTake_Item(take))
  local path = jobs.scratch(job, job.medium == "midi" and ".mid" or ".wav")
  if job.medium == "midi" then
    files.write(path, midi.encode(take))
    job["key.start"], job["key.end"] = job.start, job.stop
  elseif job.kind == "edit" then -- all takes of an item share its length, so the edit is spliced into the whole
    local format = capture.audio(proj, { take }, position, 0, job.length, path)
    job["key.start"], job["key.end"], job["key.extent"] = job.start, job.stop, "file"
    if job.stem_track then
      take = project.take(proj, job.take) or tasks.fail("The item was gone before it could be read.")
      position, job["key.stem_file"] = project.span(reaper.GetMediaItemTake_Item(take)), jobs.scratch(job, ".wav")
      capture.audio(proj, stem_takes(proj, job, position), position, 0, job.stop, job["key.stem_file"], format)
    end
  else
    local start = job.kind ~= "transcribe" and math.max(job.start, job.stop - LONGEST_PROMPT) or job.start
    capture.audio(proj, { take }, position, start, job.stop, path)
  end
  job.path = path
end

local function arguments_of(job)
  local arguments = { job.id, job.path }
  for _, value in ipairs(job.kind == "edit" and { job.stem, job.target } or { job.seconds }) do
    arguments[#arguments + 1] = value
  end
  for key, value in pairs(job) do
    if key:match("^key%.") then table.move({ key:sub(5), value }, 1, 2, #arguments + 1, arguments) end
  end
  return arguments
end

local function describe(progress)
  local details = osc.pairs(progress, 3)
  if details.buffer then return progress[3] end
  local left = details.left
  local text = ("%s %.0f%%"):format(progress[3], 100 * progress[2])
  return left and ("%s, %d:%02d left"):format(text, left // 60, left % 60) or text
end

-- Waits for the job's end. Adds to it `takes`, each one's `path.N`, `part.N` and `midi.N`, and any `fault`.
function sending.follow(job)
  local link <close> = daemon.link()
  local cancelled, endings = false, 0
  local function ask()
    link:send(job.name and ("session/%s/%s"):format(job.name, job.kind) or job.kind, arguments_of(job))
  end
  job.takes = 0
  link:converse(ask, function(messages)
    if not cancelled and jobs.note(job, "cancel") ~= "" then
      cancelled = true
      link:send("cancel", { job.id })
    end
    if jobs.note(job, "stop") ~= "" and job.accepted and #messages > 0 then
      link:send("session/" .. job.name .. "/stop")
    end
    for _, reply in ipairs(messages) do
      if reply.name == "accepted" and not job.accepted then
        job.accepted = 1
        jobs.save(job)
      elseif reply.name == "progress" then
        jobs.note(job, "progress", describe(reply))
      elseif reply.name == "take" then
        local number, details = reply[2] + 1, osc.pairs(reply, 3)
        job.takes = math.max(job.takes, number)
        job["path." .. number], job["part." .. number], job["midi." .. number] = reply[3], details.part, details.midi
      elseif reply.name == "done" or reply.name == "error" then
        local failed = reply.name == "error" and reply[2] ~= "cancelled"
        local scratch = (job.path or "\0"):gsub("%p", "%%%0")
        job.fault = failed and reply[3]:gsub(scratch, "The item") or nil
        endings = endings + 1
        if endings > 1 then return true end
        ask() -- once more, for any take whose reply expired while REAPER was busy
      end
    end
  end)
end

return sending
