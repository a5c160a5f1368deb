-- Repeats the selected take's last request with a new seed.
local folder = debug.getinfo(1, "S").source:match("^@(.*)[/\\]")
dofile(folder .. "/lib/boot.lua")(folder, "another")
