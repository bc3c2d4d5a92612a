local files = {}

local ROOT = debug.getinfo(1, "S").source:match "^@(.*)support/" .. "../../"

function files.in_repository(path)
  return ROOT .. path
end

function files.read(path)
  local file <close> = assert(io.open(path, "rb"))
  return file:read "a"
end

function files.write(path, bytes)
  local file <close> = assert(io.open(path, "wb"))
  file:write(bytes)
end

return files
