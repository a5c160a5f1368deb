-- Writes the selected piano audio as a MIDI item on a new track.
local folder = debug.getinfo(1, "S").source:match("^@(.*)[/\\]")
dofile(folder .. "/lib/boot.lua")(folder, "transcribe")
