ardour({
  type = "EditorAction",
  name = "nexttake: continue piano",
  description = "Continues each selected audio region. The take appears beside the region's file, ready to import.",
})

function factory()
  return function()
    local port, seconds = 9770, 30
    local daemon = ARDOUR.LuaOSC.Address(("osc.udp://127.0.0.1:%d"):format(port))
    for region in Editor:get_selection().regions:regionlist():iter() do
      local file, rate = region:source(0):to_filesource(), Session:nominal_sample_rate()
      if not region:to_audioregion():isnil() and not file:isnil() then
        local start = region:start():samples()
        local id = ("ardour-%d-%d"):format(os.time(), math.random(1000000))
        -- Times go as text, which holds them to the sample.
        daemon:send("/nexttake/continue", "ssissss", id, file:path(), seconds,
          "start", tostring(start / rate), "end", tostring((start + region:length():samples()) / rate))
      end
    end
  end
end
