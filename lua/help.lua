-- help(), from the annotations that are built into the library.
local annotations = require "annotations"
local arguments = require "arguments"
local core = require "core"
local misnomers = require "misnomers"

local help = {}

local LINE_WIDTH, TITLE_WIDTH = 100, 22

local sections, entries = annotations.read(core.source), {}
for _, section in ipairs(sections) do
  for _, entry in ipairs(section) do
    entries[entry.name] = entry
  end
end

---@param name string
---@return Entry?
function help.entry(name)
  return entries[name]
end

---@param methods_only boolean
---@return string
local function overview(methods_only)
  local lines = {}
  for _, section in ipairs(sections) do
    local line = ("%-" .. TITLE_WIDTH .. "s"):format(section.title)
    for _, entry in ipairs(section) do
      if entry.is_method or not methods_only then
        if #line + 1 + #entry.name > LINE_WIDTH then
          lines[#lines + 1], line = line, (" "):rep(TITLE_WIDTH)
        end
        line = line .. " " .. entry.name
      end
    end
    lines[#lines + 1] = #line > TITLE_WIDTH and line or nil
  end
  return table.concat(lines, "\n")
    .. "\n\nhelp(lf.matmul) describes one. A function whose first argument is a tensor is also a "
    .. "method.\nDimensions and indices start at 1, and ranges include both ends."
end

---@param lines string[]
---@param title string
---@param parameters Parameter[]
local function add_parameters(lines, title, parameters)
  lines[#lines + 1] = #parameters > 0 and "\n" .. title or nil
  for _, given in ipairs(parameters) do
    local note = given.note ~= "" and ": " .. given.note or ""
    lines[#lines + 1] = ("  %-12s %s%s"):format(given.name, given.type, note)
  end
end

---@param entry Entry
---@return string
local function page(entry)
  local method = entry.is_method and ("\nalso as t:%s(...)"):format(entry.name) or ""
  local lines = { entry.signature .. method, "", entry.description }
  add_parameters(lines, "Arguments:", entry.parameters)
  add_parameters(lines, "Keys of the table:", entry.fields)
  lines[#lines + 1] = "\nExample:" .. entry.example:gsub("\n?```[^\n]*", ""):gsub("\n", "\n  ")
  return table.concat(lines, "\n")
end

---@param subject any
---@return string
local function text_on(subject)
  if subject == nil or subject == core.functions or core.is_tensor(subject) then
    return overview(core.is_tensor(subject))
  end
  local name = type(subject) == "string" and subject:gsub("^lf%.", "")
  for known, entry in pairs(entries) do
    if known == name or rawget(core.functions, known) == subject then
      return page(entry)
    end
  end
  local what = type(subject) == "function" and "this function" or core.describe(subject)
  arguments.fail("%s is not part of lunafuse%s", what, misnomers.advise(name, entries))
  return ""
end

---@param subject any
function help.help(subject)
  print(text_on(subject))
end

return help
