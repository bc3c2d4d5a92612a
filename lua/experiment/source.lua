-- Gathers what a user gives a compiler: a source, the headers beside it, defines and options.
local arguments = require "arguments"
local core = require "core"
local text = require "report.text"

local fail = arguments.fail

local sources = {}

---NVRTC refuses a byte-order mark, and would take a NUL for the end.
---@param source string
---@param name string
---@return string
local function cleaned(source, name)
  if source:find("\0", 1, true) then
    fail("%s has NUL bytes in it; save it as UTF-8", name)
  end
  return (source:gsub("^\u{FEFF}", ""):gsub("\r\n", "\n"))
end

---@param source string
---@return string
function sources.without_comments(source)
  local parts, place = {}, 1
  while true do
    local start, _, opener = source:find("/([/*])", place)
    parts[#parts + 1] = source:sub(place, start and start - 1)
    local _, last = source:find(opener == "*" and "*/" or "\n", start and start + 2, true)
    if not start or not last then
      return table.concat(parts)
    end
    place = opener == "*" and last + 1 or last
  end
end

---Reads the headers that a file includes in quotes. They are handed to the compiler as text, so the
---cache of compiled kernels sees every change to them. One that is not there is left for the
---compiler to find in the toolkit, or to complain of.
---@param files string[] names and texts in turn, which it adds to
---@param paths table<string, string> the file behind each name so far
---@param source string
---@param from string the path of the source
local function gather_headers(files, paths, source, from)
  for name in sources.without_comments(source):gmatch '#%s*include%s*"([^"\n]+)"' do
    local near = name:find "^/" and name or from:match "^(.-)[^/]*$" .. name
    local header, path = core.read_file(near)
    if header and not paths[name] then
      paths[name] = path
      files[#files + 1] = name
      files[#files + 1] = cleaned(header, near)
      gather_headers(files, paths, files[#files], near)
    elseif header and paths[name] ~= path then
      fail('"%s" is included as both %s and %s; rename one', name, paths[name], path)
    end
  end
end

---@param name string
---@param value any
---@return string
local function define_text(name, value)
  if math.type(value) == "float" and math.abs(value) < math.huge then
    local digits = text.number("%.17g", value)
    return digits:find "[.e]" and digits or digits .. ".0"
  elseif type(value) == "boolean" then
    return value and "1" or "0"
  elseif
    not math.tointeger(value) and (type(value) ~= "string" or value:find "[%c]" or value:find "\\$")
  then
    fail(
      "the define %s must be a finite number, a boolean or one line of text, not %s",
      name,
      core.describe(value)
    )
  end
  return tostring(value)
end

-- The compiler only warns when a source defines a macro again, and then ignores ours.
local ASSERTION = [[
#line 1 "defines"
static_assert(LUNAFUSE_EXPANDS_TO($name, $value),
  "the source overrides the define $name; put its own between #ifndef $name and #endif");
]]

---@param defines table
---@return string lines for before the source
---@return string assertions for after it
local function preprocessor_lines(defines)
  local lines, assertions = {}, {}
  for name in pairs(defines) do
    if type(name) ~= "string" or not name:find "^[%a_][%w_]*$" then
      fail("defines must map macros' names to values, but has the key %s", core.describe(name))
    end
  end
  for i, name in ipairs(text.sorted_keys(defines)) do
    local value = define_text(name, defines[name])
    lines[i] = ("#define %s %s\n"):format(name, value)
    assertions[i] = ASSERTION:gsub("%$(%a+)", { name = name, value = value })
  end
  return table.concat(lines), table.concat(assertions)
end

---@param spec SourceSpec
---@return string source, string path
local function main_source(spec)
  if (spec.source == nil) == (spec.file == nil) then
    fail "needs either the key 'source' or the key 'file'"
  end
  if spec.source then
    return cleaned(spec.source, "the source"), "source.cu"
  end
  local source, problem = core.read_file(spec.file)
  if not source then
    fail("%s", problem)
  end
  return cleaned(source --[[@as string]], spec.file), spec.file
end

---@class Source
---@field path string
---@field files string[] names and texts in turn: the main file, then its headers
---@field defines string lines for before it
---@field assertions string lines for after it
---@field options string[]
---@field reads_others boolean its options bring in files that are not among these

---@param spec SourceSpec
---@return Source
function sources.gather(spec)
  local main, path = main_source(spec)
  local defines, assertions = preprocessor_lines(spec.defines or {})
  local files, options, reads_others = { (path:gsub('[%c"\\]', "?")), main }, {}, false
  gather_headers(files, {}, main, path)
  for i, option in pairs(spec.options or {}) do
    if math.type(i) ~= "integer" or type(option) ~= "string" then
      fail("options must be a list of strings, but has %s", core.describe(option))
    end
    options[i] = option
    reads_others = reads_others
      or (option:find "^%-I" or option:find "^%-isystem" or option:find "%-include") ~= nil
  end
  return {
    path = path,
    files = files,
    defines = defines,
    assertions = assertions,
    options = options,
    reads_others = reads_others,
  }
end

return sources
