-- Plays the session through the system's sound device, or stops and keeps it.
local folder = debug.getinfo(1, "S").source:match("^@(.*)[/\\]")
dofile(folder .. "/lib/boot.lua")(folder, "play_or_stop")
