-- Plays on from the selected audio or MIDI, as a new item.
local folder = debug.getinfo(1, "S").source:match("^@(.*)[/\\]")
dofile(folder .. "/lib/boot.lua")(folder, "continue")
