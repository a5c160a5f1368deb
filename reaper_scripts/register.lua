-- Puts the actions beside this file in the action list. REAPER's start-up script runs it.
local folder = debug.getinfo(1, "S").source:match("^@(.*)[/\\]")
local names = {}
reaper.EnumerateFiles(folder, -1)
while reaper.EnumerateFiles(folder, #names) do
  names[#names + 1] = reaper.EnumerateFiles(folder, #names)
end
for _, name in ipairs(names) do
  if name:match("^nexttake %- .*%.lua$") then
    reaper.AddRemoveReaScript(true, 0, folder .. package.config:sub(1, 1) .. name, true)
  end
end
