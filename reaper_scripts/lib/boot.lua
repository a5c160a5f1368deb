-- Loads the library for an action, and runs it.
return function(folder, action)
  if (tonumber(reaper.GetAppVersion():match("^%d+")) or 0) < 7 then
    return reaper.ShowMessageBox("nexttake needs REAPER 7 or later.", "nexttake", 0)
  end
  -- Not package.path, in which a ; or ? in the folder's name would mean something.
  table.insert(package.searchers, 1, function(name)
    local module = name:match("^nexttake%.(.+)")
    return module and assert(loadfile(folder .. "/lib/" .. module .. ".lua"))
  end)
  reaper.set_action_options(3) -- pressing the key again replaces this run, which the next one takes over from
  require("nexttake.tasks").start(function()
    require("nexttake.actions").run(action)
  end)
end
