-- Small files, and flat records as text. A record is data: it is never run as Lua.
local tasks = require("nexttake.tasks")

local files = {}

function files.read(path)
  local file <close> = io.open(path, "rb")
  return file and file:read("a")
end

-- Fails the task unless a file operation succeeded.
function files.checked(path, result, reason)
  return result or tasks.fail(("Cannot write %s (%s); check the disk."):format(path, reason))
end

-- The file appears whole.
function files.write(path, data)
  local draft = path .. ".part"
  local file = files.checked(path, io.open(draft, "wb"))
  local written, reason = file:write(data)
  files.checked(path, file:close() and written, reason)
  os.remove(path) -- Windows renames onto nothing
  files.checked(path, os.rename(draft, path))
end

-- The sorted names that match a pattern.
function files.list(folder, pattern)
  local names = {}
  reaper.EnumerateFiles(folder, -1) -- listings are cached
  for index = 0, math.huge do
    local name = reaper.EnumerateFiles(folder, index)
    if not name then break end
    if name:match(pattern) then names[#names + 1] = name end
  end
  table.sort(names)
  return names
end

function files.unique()
  return reaper.genGuid(""):gsub("%X", ""):sub(1, 16):lower()
end

-- A number in full, with a point whatever the locale.
function files.number(value)
  return (("%.17g"):format(value):gsub(",", "."))
end

-- One line of ASCII, for a table of strings and numbers.
function files.encode(record)
  local fields = {}
  for key, value in pairs(record) do
    local text = type(value) == "number" and "n" .. files.number(value) or "s" .. value
    fields[#fields + 1] = key .. "=" .. text:gsub("[^0-9A-Za-z.-]", function(c) return ("%%%02X"):format(c:byte()) end)
  end
  return table.concat(fields, " ")
end

function files.decode(text)
  local record = {}
  for key, kind, value in text:gmatch("([%w_.]+)=([ns])(%S*)") do
    value = value:gsub("%%(%x%x)", function(hex) return string.char(tonumber(hex, 16)) end)
    record[key] = kind == "n" and tonumber(value) or value
  end
  return record
end

return files
