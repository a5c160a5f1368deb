-- Opens the project's piano session on the selected audio or MIDI.
local folder = debug.getinfo(1, "S").source:match("^@(.*)[/\\]")
dofile(folder .. "/lib/boot.lua")(folder, "open_session")
