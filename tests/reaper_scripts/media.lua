-- The double's audio: float WAV files, and what a take plays.
local media = {}

function media.open(path)
  local file <close> = io.open(path, "rb")
  if not file then return nil end
  local head, source, at = file:read(4096), { file = path }, 13
  while not source.data do
    local name, size, body = string.unpack("<c4I4", head, at)
    if name == "fmt " then source.channels, source.rate = string.unpack("<I2I4", head, body + 2) end
    if name == "data" then source.data, source.frames = body - 1, size // (4 * source.channels) end
    at = body + size + size % 2
  end
  return source
end

-- Interleaved samples, with silence outside the file.
function media.read(source, first, count)
  local file <close> = assert(io.open(source.file, "rb"))
  local from, to, size = math.max(first, 0), math.min(first + count, source.frames), 4 * source.channels
  file:seek("set", source.data + size * from)
  local bytes = to > from and ("\0"):rep(size * (from - first)) .. file:read(size * (to - from)) or ""
  bytes = bytes .. ("\0"):rep(size * count - #bytes)
  local samples = { string.unpack("<" .. ("f"):rep(count * source.channels), bytes) }
  samples[#samples] = nil
  return samples
end

function media.channel_mode(samples, mode)
  for i = 1, mode > 0 and #samples or 0, 2 do
    local left, right = samples[i], samples[i + 1]
    local both = ({ false, (left + right) / 2, left, right })[mode]
    samples[i], samples[i + 1] = both or right, both or left
  end
  return samples
end

-- Everything that the user hears of a take, volume and fade-in included. Each take FX halves the level.
function media.render(take, path)
  local source, item, parts, whole = take.source, take.item, {}, {}
  for first = 0, source.frames - 1, 4096 do
    table.move(media.read(source, first, 4096), 1, 4096 * source.channels, #whole + 1, whole)
  end
  media.channel_mode(whole, take.I_CHANMODE)
  local frames = math.floor((item.D_LENGTH + 0.5 * take.fx) * source.rate + 0.5) -- FX leave a tail
  for frame = 0, frames - 1 do
    local at = math.floor(take.D_STARTOFFS * source.rate + frame * take.D_PLAYRATE + 0.5)
    at = item.B_LOOPSRC ~= 0 and at % source.frames or at
    at = source.reversed and source.frames - 1 - at or at
    local gain = item.D_VOL * take.D_VOL * 0.5 ^ take.fx * math.min((frame + 1) / (item.D_FADEINLEN * source.rate), 1)
    for channel = 1, source.channels do
      parts[#parts + 1] = string.pack("<f", gain * (whole[at * source.channels + channel] or 0))
    end
  end
  local file <close> = assert(io.open(path, "wb"))
  file:write(string.pack("<c4I4c8I4I2I2I4I4I2I2c4s4", "RIFF", 36 + 4 * #parts, "WAVEfmt ", 16, 3, source.channels,
    source.rate, 4 * source.rate * source.channels, 4 * source.channels, 32, "data", table.concat(parts)))
end

return media
