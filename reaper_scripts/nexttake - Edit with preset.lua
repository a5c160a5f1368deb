-- Edits the selected audio with a preset from a menu.
local folder = debug.getinfo(1, "S").source:match("^@(.*)[/\\]")
dofile(folder .. "/lib/boot.lua")(folder, "edit_with_preset")
