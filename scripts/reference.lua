-- Rewrites the list of functions at the end of docs/reference.md from the annotations in lua/types.
--   scripts/run scripts/reference.lua [--check]
local root = arg[0]:gsub("reference%.lua$", "") .. "../"
local annotations = dofile(root .. "lua/annotations.lua")

local PAGE = root .. "docs/reference.md"
local MARK = "<!-- The rest is written by scripts/reference.lua, from lua/types. -->\n"

---@param path string
---@return string
local function read(path)
  local file <close> = assert(io.open(path))
  return file:read "a"
end

local lines = {}

---@param format string
---@param ... any
local function add(format, ...)
  lines[#lines + 1] = format:format(...)
end

---@param parameter Parameter
---@return string
local function described(parameter)
  local note = parameter.note ~= "" and ": " .. parameter.note or ""
  return ("`%s` (`%s`)%s"):format(parameter.name, parameter.type, note)
end

---@param entry Entry
local function add_entry(entry)
  add(
    "#### %s\n\n`%s`%s\n",
    entry.name,
    entry.signature,
    entry.is_method and ", also a method" or ""
  )
  add("%s\n", entry.description)
  local arguments, keys = {}, {}
  for _, parameter in ipairs(entry.parameters) do
    if parameter.type ~= "Tensor" then
      arguments[#arguments + 1] = described(parameter)
    end
  end
  for i, field in ipairs(entry.fields) do
    keys[i] = "- " .. described(field)
  end
  if #arguments > 0 then
    add("Takes %s.%s\n", table.concat(arguments, ", "), #keys > 0 and " The table's keys:" or "")
  end
  if #keys > 0 then
    add("%s\n", table.concat(keys, "\n"))
  end
  add("%s\n", entry.example)
end

local sections = annotations.read(function(path)
  return read(root .. "lua/" .. path)
end)
add "| Area | Functions |\n|---|---|"
for _, section in ipairs(sections) do
  local links = {}
  for i, entry in ipairs(section) do
    links[i] = ("[%s](#%s)"):format(entry.name, entry.name)
  end
  add("| %s | %s |", section.title, table.concat(links, " "))
end
add ""
for _, section in ipairs(sections) do
  add("### %s\n", section.title)
  for _, entry in ipairs(section) do
    add_entry(entry)
  end
end

local old = read(PAGE)
local _, kept = old:find(MARK, 1, true)
local new = old:sub(1, assert(kept, "the page has lost its mark"))
  .. "\n"
  .. table.concat(lines, "\n")
if arg[1] == "--check" then
  assert(new == old, "docs/reference.md is out of date; run scripts/run scripts/reference.lua")
else
  local file = assert(io.open(PAGE, "w"))
  assert(file:write(new))
  assert(file:close())
end
