-- The Jobs window.
local jobs = require("nexttake.jobs")
local tasks = require("nexttake.tasks")

local window = {}

local WIDTH, ROW, MARGIN, BUTTON = 560, 26, 10, 80
local ESCAPE = 27

local function write(text, x, row)
  gfx.x, gfx.y = x, MARGIN + (row - 1) * ROW
  gfx.drawstr(text)
end

function window.show()
  gfx.init("nexttake jobs", WIDTH, 8 * ROW)
  local _ <close> = tasks.finally(function() gfx.quit() end)
  gfx.setfont(1, "Arial", 16)
  local was_down = false
  while true do
    local key, down, all = gfx.getchar(), gfx.mouse_cap & 1 == 1, jobs.all()
    if key < 0 or key == ESCAPE then return end
    gfx.set(0.9, 0.9, 0.9)
    if #all == 0 then write("No jobs.", MARGIN, 1) end
    for row, job in ipairs(all) do
      local clicked = down and not was_down and gfx.mouse_x >= gfx.w - BUTTON
        and (gfx.mouse_y - MARGIN) // ROW == row - 1
      local cancelling = jobs.note(job, "cancel", clicked and "yes" or nil) ~= ""
      if cancelling and job.ended then jobs.remove(job) end -- it was only waiting for its project
      write(("%s: %s"):format(job.label, cancelling and "cancelling" or jobs.note(job, "progress")), MARGIN, row)
      write("Cancel", gfx.w - BUTTON, row)
    end
    was_down = down
    gfx.update()
    tasks.wait()
  end
end

return window
