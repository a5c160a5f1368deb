-- What each action does. It only records jobs: the courier does the rest.
local asking = require("nexttake.asking")
local courier = require("nexttake.courier")
local files = require("nexttake.files")
local jobs = require("nexttake.jobs")
local landing = require("nexttake.landing")
local project = require("nexttake.project")
local selection = require("nexttake.selection")
local tasks = require("nexttake.tasks")

local actions, steps = {}, {}

local function edit(proj, ask)
  local function stem_track() return selection.stem_track(proj, selection.audio_regions(proj)) end
  local has_stem_track = stem_track() ~= nil
  local order = asking.licence() and ask(has_stem_track)
  if not order then return end
  proj = reaper.EnumProjects(-1) -- fetching the presets took some ticks, in which anything may have changed
  local track = stem_track()
  order.stem_track = track and reaper.GetTrackGUID(track)
  for _, region in ipairs(selection.audio_regions(proj)) do jobs.add(proj, region, order) end
end

function steps.edit(proj)
  edit(proj, asking.edit)
end

function steps.edit_with_preset(proj)
  edit(proj, asking.edit_preset)
end

function steps.continue(proj)
  local regions = selection.regions(proj)
  if not asking.licence() then return end
  local order, complete = asking.continuation(proj)
  for _, region in ipairs(order and regions or {}) do
    complete(project.span(reaper.GetMediaItemTake_Item(region.take)) + region.stop)
    jobs.add(proj, region, order)
  end
end

function steps.transcribe(proj)
  local regions = selection.audio_regions(proj)
  for _, region in ipairs(asking.licence() and regions or {}) do
    jobs.add(proj, region, { kind = "transcribe", label = "transcription" })
  end
end

function steps.another(proj)
  for _, region in ipairs(selection.regions(proj)) do
    local order = landing.last_request(region.take)
    if not order or order.kind == "transcribe" or order.name then
      tasks.fail("This take has no edit or continuation to repeat. Select one that nexttake made.")
    end
    local source = project.take(proj, order.take)
    if not source or project.fingerprint(source) ~= order.fingerprint then
      tasks.fail("The take that this was made from is gone or has changed. Run the edit or continuation afresh.")
    end
    order["key.seed"], order["key.takes"] = math.random(999999), 1
    jobs.add(proj, { take = source, start = order.start, stop = order.stop }, order)
  end
end

function steps.open_session(proj)
  local region = selection.regions(proj)[1]
  if not asking.licence() then return end
  local name = "reaper-" .. files.unique():sub(1, 8)
  jobs.piano_session(proj, { name = name, take = project.take_text(region.take, "GUID"), stop = region.stop })
  jobs.add(proj, region, { kind = "listen", label = "session", name = name })
end

-- The project's session, and the region at which it ends.
local function open_session(proj)
  local session = jobs.piano_session(proj)
  local take = project.take(proj, session.take)
  if not take then tasks.fail("The project has no session, or its last stretch is gone. Open one first.") end
  return session, { take = take, start = 0, stop = session.stop }
end

function steps.next_stretch(proj)
  local session, region = open_session(proj)
  local order, complete = asking.continuation(proj, true)
  if not order then return end
  complete(project.span(reaper.GetMediaItemTake_Item(region.take)) + region.stop)
  jobs.add(proj, region, { kind = "next", label = "stretch", name = session.name, seconds = order.seconds })
end

function steps.another_future(proj)
  local session, region = open_session(proj)
  if not session.stretches then tasks.fail("The session has no stretch yet. Append one first.") end
  jobs.add(proj, region, {
    kind = "next", label = "stretch", name = session.name, seconds = session.stop, into = session.take,
    ["key.again"] = 1, ["key.seed"] = math.random(999999),
  })
end

function steps.play_or_stop(proj)
  for _, job in ipairs(jobs.all()) do
    if job.kind == "play" and not job.ended then return jobs.note(job, "stop", "yes") end
  end
  local session, region = open_session(proj)
  jobs.add(proj, region, { kind = "play", label = "playing", name = session.name })
end

function steps.cancel_all()
  for _, job in ipairs(jobs.all()) do
    if not job.ended then jobs.note(job, "cancel", "yes") end
  end
end

function steps.jobs()
  tasks.start(require("nexttake.window").show)
end

function steps.self_test(proj)
  require("nexttake.self_test").run(proj)
end

function actions.run(name)
  -- Even after a failure, since this run may have replaced one that had jobs.
  local _ <close> = tasks.finally(courier.take_over)
  steps[name]((reaper.EnumProjects(-1)))
end

return actions
