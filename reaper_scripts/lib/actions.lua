-- What each action does. It only records jobs: the courier does the rest.
local asking = require("nexttake.asking")
local courier = require("nexttake.courier")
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
  local order, seconds_at = asking.continuation(proj)
  for _, region in ipairs(order and regions or {}) do
    order.seconds = seconds_at(project.span(reaper.GetMediaItemTake_Item(region.take)) + region.stop)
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
    if not order or order.kind == "transcribe" then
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
