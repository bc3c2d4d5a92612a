-- The Lua source of a candidate, for reports.
local core = require "core"

local definition = {}

---@param whole string
---@param first integer
---@param last integer
---@return string # without the first line's indentation
local function lines_of(whole, first, last)
  local lines, number = {}, 0
  for line in (whole:gsub("^\u{FEFF}", "") .. "\n"):gmatch "(.-)\r?\n" do
    number = number + 1
    lines[#lines + 1] = number >= first and number <= last and line or nil
  end
  local indent = (lines[1] or ""):match "^[ \t]*"
  for i, line in ipairs(lines) do
    lines[i] = line:gsub("^" .. indent, "")
  end
  return table.concat(lines, "\n")
end

---@param f function?
---@return {name: string, source: string}? # unless it is not in Lua, or its file may not be read
function definition.of(f)
  local chunk, first, last = core.find_definition(f)
  if not chunk or chunk:find "^=" or first == 0 then
    return nil
  end
  local path, may_read, whole = chunk:match "^@(.*)", true, chunk ---@type string?, boolean, string?
  if path then
    may_read, whole = pcall(core.read_file, path)
  end
  local name = ("%s:%d"):format(path and path:match "[^/]*$" or "(string)", first)
  return may_read and whole and { name = name, source = lines_of(whole, first, last) } or nil
end

return definition
