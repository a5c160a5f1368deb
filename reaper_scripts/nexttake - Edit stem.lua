-- Changes one instrument of the selected audio, as a new take.
local folder = debug.getinfo(1, "S").source:match("^@(.*)[/\\]")
dofile(folder .. "/lib/boot.lua")(folder, "edit")
