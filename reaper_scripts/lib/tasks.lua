-- Coroutines on REAPER's defer loop. A task works for a few milliseconds, then calls `tasks.wait`.
local tasks = {}

local BUDGET = 0.012 -- seconds of one tick that all the tasks together may use
local running, deadline, scheduled = {}, 0, false

-- Ends the task with a message that says what to do.
function tasks.fail(message)
  error({ message = message }, 0)
end

function tasks.explain(fault)
  if type(fault) == "table" then return fault.message end
  return "nexttake has a fault. Please report this, with the Self-test action's report:\n\n" .. tostring(fault)
end

function tasks.say(message)
  reaper.ShowMessageBox(message, "nexttake", 0)
end

function tasks.confirm(question)
  return reaper.ShowMessageBox(question, "nexttake", 4) == 6
end

tasks.wait = coroutine.yield

-- Waits only if this tick's time is used up.
function tasks.breathe()
  if reaper.time_precise() > deadline then tasks.wait() end
end

-- Calls `action` when the variable that holds the result goes out of scope, however that happens.
function tasks.finally(action)
  return setmetatable({}, { __close = action })
end

local function tick()
  deadline = reaper.time_precise() + BUDGET
  local due = running
  running = {}
  for _, task in ipairs(due) do
    local ok, fault = true, nil
    if task.is_wanted() then ok, fault = coroutine.resume(task.thread) end
    if ok and task.is_wanted() and coroutine.status(task.thread) == "suspended" then
      running[#running + 1] = task
    else
      coroutine.close(task.thread)
      if not ok then tasks.say(tasks.explain(fault)) end
    end
  end
  scheduled = #running > 0
  if scheduled then reaper.defer(tick) end
end

-- The task is dropped as soon as `is_wanted`, if given, says no.
function tasks.start(action, is_wanted)
  running[#running + 1] = { thread = coroutine.create(action), is_wanted = is_wanted or function() return true end }
  if not scheduled then
    scheduled = true
    reaper.defer(tick)
  end
end

reaper.atexit(function()
  for _, task in ipairs(running) do coroutine.close(task.thread) end
end)

return tasks
