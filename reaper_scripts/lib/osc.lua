-- OSC messages <-> packets. Every argument is sent as text, which keeps times exact.
local files = require("nexttake.files")

local osc = {}

local PREFIX = "/nexttake/"

local function padded(text)
  return text .. ("\0"):rep(4 - #text % 4)
end

function osc.pack(name, arguments)
  local parts = { padded(PREFIX .. name), padded("," .. ("s"):rep(#arguments)) }
  for _, value in ipairs(arguments) do
    parts[#parts + 1] = padded(type(value) == "number" and files.number(value) or (value:gsub("%z", "")))
  end
  return table.concat(parts)
end

local function parse(packet)
  local at = 1
  local function take(format)
    local value, after = string.unpack(format, packet, at)
    at = after + (1 - after) % 4
    return value
  end
  local message = { name = assert(take("z"):match("^" .. PREFIX .. "(.+)")) }
  for tag in take("z"):gmatch("[^,]") do
    message[#message + 1] = take(({ i = ">i4", f = ">f", s = "z" })[tag])
  end
  return message
end

-- The arguments as a list with a `name`, or nil for a damaged packet.
function osc.unpack(packet)
  local ok, message = pcall(parse, packet)
  return ok and message or nil
end

-- The key value pairs that follow so many arguments.
function osc.pairs(message, arguments)
  local found = {}
  for i = arguments + 1, #message - 1, 2 do found[tostring(message[i])] = message[i + 1] end
  return found
end

return osc
