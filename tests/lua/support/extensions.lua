-- Builds the files in tests/lua/extensions/.
local lf = require "lunafuse"
local lu = require "luaunit"

local extensions = {}

local FOLDER = debug.getinfo(1, "S").source:match "^@(.*)support/" .. "extensions/"

function extensions.need_nvcc()
  local _, message = pcall(lf.extension, { source = "", options = { "--no-such-option" } })
  lu.skipIf(message:find "cannot run", "needs nvcc")
end

function extensions.load(name, spec)
  extensions.need_nvcc()
  spec = spec or {}
  spec.file = FOLDER .. name .. ".cu"
  return lf.extension(spec)
end

return extensions
