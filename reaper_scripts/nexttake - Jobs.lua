-- Shows the jobs' progress, and cancels single ones.
local folder = debug.getinfo(1, "S").source:match("^@(.*)[/\\]")
dofile(folder .. "/lib/boot.lua")(folder, "jobs")
