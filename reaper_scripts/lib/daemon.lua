-- The way to the daemon: packets through its spool folder, and starting it when nobody collects them.
local files = require("nexttake.files")
local osc = require("nexttake.osc")
local tasks = require("nexttake.tasks")

local installation = files.read(reaper.GetResourcePath() .. "/Scripts/nexttake/installation.txt")
if not installation then tasks.fail("Run `nexttake install-reaper` in a terminal once, then try again.") end

local daemon = files.decode(installation)

local REQUESTS, REPLIES = daemon.home .. "/spool/requests", daemon.home .. "/spool/replies"
local UNCOLLECTED, RESEND, PATIENCE = 0.3, 1, 45 -- seconds, seconds, resends
local launched = -math.huge

local function launch()
  if reaper.time_precise() < launched + 10 then return end
  launched = reaper.time_precise()
  os.remove(daemon.report)
  if not reaper.ExecProcess(daemon.start, -2) then
    tasks.fail("REAPER cannot start nexttake, which may have moved. Run `nexttake install-reaper` again.")
  end
end

local Link = {}
Link.__index = Link

-- A client of its own, whose replies nobody else reads. Hold it in a <close> variable.
function daemon.link()
  reaper.RecursiveCreateDirectory(REQUESTS, 0)
  return setmetatable({ client = files.unique(), sent = {} }, Link)
end

function Link:send(name, arguments)
  self.sent[#self.sent + 1] = ("%s/%s.%08d.osc"):format(REQUESTS, self.client, #self.sent)
  files.write(self.sent[#self.sent], osc.pack(name, arguments or {}))
end

function Link:receive()
  local messages = {}
  for _, name in ipairs(files.list(REPLIES, "^" .. self.client .. "%.")) do
    messages[#messages + 1] = osc.unpack(files.read(REPLIES .. "/" .. name) or "")
    os.remove(REPLIES .. "/" .. name)
  end
  return messages
end

-- Requests that were never collected must not run at some later start.
function Link:__close()
  for _, path in ipairs(self.sent) do os.remove(path) end
end

-- Calls `ask`, again after each silence, and gives each tick's replies to `hear` until that returns a result.
-- Silence is counted in resends, so neither a long job nor an open dialog can time it out.
function Link:converse(ask, hear)
  for _ = 1, PATIENCE do
    ask()
    local since, request = reaper.time_precise(), self.sent[#self.sent]
    local heard = false
    repeat
      tasks.wait()
      local messages = self:receive()
      local result = hear(messages)
      if result then return result end
      if #messages > 0 then heard, since = true, reaper.time_precise() end
      if reaper.time_precise() > since + UNCOLLECTED and reaper.file_exists(request) then
        launch()
        local reason = files.read(daemon.report) or ""
        if reason ~= "" then tasks.fail("nexttake cannot start: " .. reason) end
      end
    until reaper.time_precise() > since + RESEND
    if heard then return self:converse(ask, hear) end
  end
  tasks.fail("nexttake does not answer. Run `nexttake serve` in a terminal to see why.")
end

-- The replies to a request that has no id. The daemon answers in order, so its state marks their end.
function daemon.query(name)
  local link <close> = daemon.link()
  local replies
  return link:converse(function()
    replies = {}
    if name then link:send(name) end
    link:send("status")
  end, function(messages)
    for _, message in ipairs(messages) do
      if message.name == "state" then return { replies = replies, version = message[1], device = message[2] } end
      replies[#replies + 1] = message
    end
  end)
end

return daemon
