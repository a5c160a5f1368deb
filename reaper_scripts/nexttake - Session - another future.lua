-- Replaces the session's last stretch with another, as a new take.
local folder = debug.getinfo(1, "S").source:match("^@(.*)[/\\]")
dofile(folder .. "/lib/boot.lua")(folder, "another_future")
