-- Checks what the actions assume about REAPER, and prints a report.
local folder = debug.getinfo(1, "S").source:match("^@(.*)[/\\]")
dofile(folder .. "/lib/boot.lua")(folder, "self_test")
