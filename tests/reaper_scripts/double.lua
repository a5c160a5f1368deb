-- A stand-in for REAPER. Each action gets a Lua state of its own, `defer` is queued, and listings are cached.
-- With `world.signatures`, any call or argument type that the real API lacks is an error.
local model = require("model")

local world, api = model.world, model.api
local scripts, listings, state, slept, refresh = {}, {}, {}, 0, 0
local NOT_JSON = { type = true, project = true, track = true, item = true }

for _, list in ipairs({ "messages", "answers", "dialogs", "registered", "drawn", "menus", "console" }) do
  world[list] = {}
end
world.longest_tick, world.launches, world.ticks, world.confirm = 0, 0, 0, 6

local function quoted(text) return "'" .. text:gsub("'", "'\\''") .. "'" end

function api.time_precise() return os.clock() + slept end
function api.GetAppVersion() return "7.08/linux-x86_64" end
function api.GetOS() return "Other" end
function api.GetResourcePath() return world.resource end
function api.GetMousePosition() return 0, 0 end
function api.UpdateArrange() end
function api.StuffMIDIMessage() end
function api.MIDI_GetRecentInputEvent() return 0 end
function api.PreventUIRefresh(change) refresh = refresh + change end
function api.ShowConsoleMsg(text) table.insert(world.console, text) end
function api.AddRemoveReaScript(_, _, path) table.insert(world.registered, path) end
function api.RecursiveCreateDirectory(path) os.execute("mkdir -p " .. quoted(path)) end
function api.file_exists(path)
  local file <close> = io.open(path)
  return file ~= nil
end

function api.GetExtState(section, key) return (state[section .. key] or { "" })[1] end
function api.DeleteExtState(section, key) state[section .. key] = nil end
function api.SetExtState(section, key, value, persist)
  assert(not (persist and value:match("[^ -~]")), "a line of the INI file must be plain ASCII")
  state[section .. key] = { value, persist }
end

function api.ShowMessageBox(text, _, kind)
  table.insert(world.messages, text)
  return kind == 4 and world.confirm or 1
end

-- `world.answers` has a list of fields for each dialog, `true` to accept what it shows, or `false` to cancel.
function api.GetUserInputs(title, count, captions, values)
  local answer, separator = table.remove(world.answers, 1), captions:match("separator=(.)") or ","
  assert(answer ~= nil and select(2, captions:gsub(",[^,]*=[^,]*", ""):gsub(",", "")) == count - 1)
  table.insert(world.dialogs, { title = title, values = values })
  return answer ~= false, type(answer) == "table" and table.concat(answer, separator) or values
end

function api.EnumerateFiles(folder, index)
  if index == -1 or not listings[folder] then
    local listing <close> = io.popen("ls -Ap " .. quoted(folder) .. " 2> /dev/null")
    listings[folder] = {}
    for name in listing:lines() do
      if not name:match("/$") then table.insert(listings[folder], 1, name) end
    end
  end
  return listings[folder][index + 1]
end

-- No shell sees the line: it is split at spaces outside double quotes.
function api.ExecProcess(line)
  local words = {}
  for word in line:gsub('"(.-)"', function(inside) return (inside:gsub(" ", "\1")) end):gmatch("[^ ]+") do
    table.insert(words, quoted((word:gsub("\1", " "))))
  end
  world.launches = world.launches + 1
  if not os.execute("test -x " .. words[1]) then return nil end
  return os.execute(table.concat(words, " ") .. " > /dev/null 2>&1 &") and "259\n"
end

local function fits(value, wanted)
  for kind in wanted:gmatch("[^|]+") do
    if type(value) == "table" and (kind == "identifier" or value.type == kind and not value.dead)
      or kind == "integer" and type(value) == "number" and math.tointeger(value)
      or kind == type(value)
      or kind == "ReaProject" and (value == 0 or value == nil) then
      return true
    end
  end
end

local function checked(name, call)
  local parameters = assert(not world.signatures or world.signatures[name], "REAPER has no " .. name)
  assert(call, "the double has no " .. name)
  return not world.signatures and call or function(...)
    assert(select("#", ...) <= #parameters, "too many arguments for " .. name)
    for i, parameter in ipairs(parameters) do
      local value = select(i, ...)
      assert(fits(value, parameter.type) or value == nil and parameter.optional, name .. ": bad argument " .. i)
    end
    return call(...)
  end
end

world.gfx = { mouse_cap = 0, mouse_x = 0, mouse_y = 0 }
function world.gfx.init(_, width) world.gfx.w, world.window = width, true end
function world.gfx.quit() world.window = false end
function world.gfx.getchar() return world.window and 0 or -1 end
function world.gfx.drawstr(text) world.drawn[text] = true end
function world.gfx.set() end
world.gfx.setfont, world.gfx.update = world.gfx.set, world.gfx.set
function world.gfx.showmenu(menu)
  table.insert(world.menus, menu)
  local chosen = menu:find(table.remove(world.answers, 1), 1, true)
  return chosen and select(2, menu:sub(1, chosen):gsub("|", "")) + 1.0 or 0.0
end

local function finish(script)
  script.queue = {}
  for _, call in ipairs(script.exits) do call() end
  script.exits = {}
end

function world.run(path)
  local script = { path = path, queue = {}, exits = {} }
  for _, other in ipairs(scripts) do
    if other.path == path and #other.queue > 0 then
      assert(other.options == 3, "REAPER would ask what to do with the running script")
      finish(other)
    end
  end
  table.insert(scripts, script)
  local own = {
    defer = function(call) table.insert(script.queue, call) end,
    atexit = function(call) table.insert(script.exits, call) end,
    set_action_options = function(options) script.options = options end,
  }
  local env, loaded = setmetatable({ gfx = world.gfx }, { __index = _G }), {}
  env.reaper = setmetatable({}, { __index = function(cache, name)
    cache[name] = checked(name, own[name] or api[name])
    return cache[name]
  end })
  env.os = setmetatable({ execute = false }, { __index = os })
  env.package = { searchers = {}, config = package.config }
  function env.loadfile(file) return loadfile(file, "t", env) end
  function env.dofile(file) return assert(env.loadfile(file))() end
  function env.require(name)
    loaded[name] = loaded[name] or env.package.searchers[1](name)()
    return loaded[name]
  end
  env.dofile(path)
end

function world.action(name, ...)
  for _, answer in ipairs({ ... }) do table.insert(world.answers, answer) end
  world.run(("%s/Scripts/nexttake/nexttake - %s.lua"):format(world.resource, name))
  world.tick()
end

-- Returns whether any script is still running.
function world.tick()
  local busy = false
  for _, script in ipairs(scripts) do
    local due, start = script.queue, os.clock()
    script.queue = {}
    for _, call in ipairs(due) do call() end
    world.longest_tick = math.max(world.longest_tick, os.clock() - start)
    if #script.queue == 0 then finish(script) else busy = true end
  end
  for _, proj in ipairs(world.projects) do assert((proj.depth or 0) == 0, "an undo block is left open") end
  assert(refresh == 0 and world.accessors == 0, "something is held from tick to tick")
  os.execute("sleep 0.02")
  slept, world.ticks = slept + (world.tick_seconds or 0.025), world.ticks + 1
  return busy
end

function world.settle(condition)
  while world.tick() and not (condition and condition()) do end
end

-- The progress of any job that matches a pattern.
function world.progress(pattern)
  for key, value in pairs(state) do
    if key:match("^nexttakeprogress") and value[1]:match(pattern) then return value[1] end
  end
end

function world.quit()
  for _, script in ipairs(scripts) do finish(script) end
  for key, value in pairs(state) do state[key] = value[2] and value or nil end
end

function world.json(value)
  if type(value) == "string" then
    return '"' .. value:gsub('[%c"\\]', function(c) return ("\\u%04x"):format(c:byte()) end) .. '"'
  end
  if type(value) == "number" then return ("%.17g"):format(value) end
  if type(value) ~= "table" then return type(value) == "boolean" and tostring(value) or "null" end
  local parts = {}
  for i, element in ipairs(value) do parts[i] = world.json(element) end
  if #value > 0 or not next(value) then return "[" .. table.concat(parts, ",") .. "]" end
  for key, element in pairs(value) do
    if not NOT_JSON[key] then table.insert(parts, world.json(key) .. ":" .. world.json(element)) end
  end
  return "{" .. table.concat(parts, ",") .. "}"
end

world.api = api
return world
