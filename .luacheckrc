std = "lua54"
max_line_length = 120
read_globals = { "reaper" }
globals = { "gfx" }
files["tests"] = { globals = { "reaper" } }
files["docs/clients"] = { globals = { "factory" }, read_globals = { "ardour", "ARDOUR", "Editor", "Session" } }
