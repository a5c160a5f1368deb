-- Sees all the jobs through. One running action does this at a time: the latest takes over from the one before.
local files = require("nexttake.files")
local jobs = require("nexttake.jobs")
local landing = require("nexttake.landing")
local project = require("nexttake.project")
local sending = require("nexttake.sending")
local tasks = require("nexttake.tasks")

local courier = {}

local function see_through(job)
  if not job.prepared then
    jobs.note(job, "progress", "reading")
    sending.prepare(job)
    job.prepared = 1
    if jobs.note(job, "cancel") ~= "" then return jobs.remove(job) end
    jobs.save(job)
  end
  if not job.ended then
    sending.follow(job)
    job.ended = 1
    jobs.save(job)
    jobs.remove_scratch(job)
  end
  if job.takes > 0 and jobs.note(job, "cancel") == "" then
    landing.prepare(job)
    local proj = project.of(job)
    if not proj then -- it is offered when an action next runs with its project open
      job.session = ""
      jobs.note(job, "progress", "ready; its project is closed")
      return jobs.save(job)
    end
    jobs.remove(job) -- first, since other actions run on while a dialog is open
    landing.land(proj, job)
  end
  jobs.remove(job)
  if job.fault then tasks.say(job.label .. ": " .. job.fault) end
end

local function attend(job)
  local ok, fault = pcall(see_through, job)
  if ok then return end
  -- A request that the daemon is working on stays on the list, so that its takes can still be collected.
  if job.ended or not job.accepted then jobs.remove(job) end
  error(fault, 0)
end

-- A session's jobs go one at a time, since each builds on the one before.
local function in_turn(job, turns)
  if not job.name then return attend(job) end
  while turns[job.name] do tasks.wait() end
  turns[job.name] = true
  local _ <close> = tasks.finally(function() turns[job.name] = nil end)
  attend(job)
end

function courier.take_over()
  local token, turns = files.unique(), {}
  reaper.SetExtState("nexttake", "courier", token, false)
  for _, job in ipairs(jobs.all()) do
    tasks.start(function() in_turn(job, turns) end, function()
      return reaper.GetExtState("nexttake", "courier") == token
    end)
  end
end

return courier
