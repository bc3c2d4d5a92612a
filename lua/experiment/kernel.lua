-- User kernels: gathers their source, and launches them on their tensors' GPU.
local arguments = require "arguments"
local core = require "core"
local text = require "report.text"

local lf, fail = core.functions, arguments.fail

local kernels = {
  refusals = 0, -- launches that were refused for want of a GPU
  noted = nil, ---@type string[]? while it is set, gets each launch's arguments that are no tensors
}

local KEYS = {
  source = "string",
  file = "string",
  name = "string",
  defines = "table",
  options = "table",
}
local TORCH_MARKS = {
  '#%s*include%s*[<"]torch/',
  '#%s*include%s*[<"]ATen/',
  "torch::Tensor",
  "at::Tensor",
  "PYBIND11_MODULE",
  "load_inline%s*%(",
}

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
local function without_comments(source)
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
  for name in without_comments(source):gmatch '#%s*include%s*"([^"\n]+)"' do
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

---@param code string with no comments
---@param path string
local function refuse_torch_extension(code, path)
  for _, mark in ipairs(TORCH_MARKS) do
    if code:find(mark) then
      fail(
        "%s is a PyTorch extension; keep only its __global__ kernels and the __device__ "
          .. "functions that they call. Drop the torch headers, the functions that take "
          .. "torch::Tensor and the bindings, and give the <<<grid, block>>> from Lua: "
          .. "k({grid = {...}, block = {...}}, ...)",
        path
      )
    end
  end
end

---@param spec KernelSpec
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

---@param spec KernelSpec
---@return Kernel
function kernels.kernel(spec)
  core.require_cuda_source()
  spec = arguments.options(spec, KEYS)
  local source, path = main_source(spec)
  refuse_torch_extension(without_comments(source), path)
  local name = spec.name
  if not name then
    fail 'needs the key \'name\', such as "add" or "gemm<float>"'
  end
  local defines, assertions = preprocessor_lines(spec.defines or {})
  local files, options = { (path:gsub('[%c"\\]', "?")), source }, {}
  gather_headers(files, {}, source, path)
  local uncached = false
  for i, option in pairs(spec.options or {}) do
    if math.type(i) ~= "integer" or type(option) ~= "string" then
      fail("options must be a list of strings, but has %s", core.describe(option))
    end
    options[i] = option
    uncached = uncached or (option:find "^%-I" or option:find "%-include") ~= nil
  end
  -- Changes to the files that such options bring in cannot be seen, so the source is never the same.
  if uncached then
    defines = ("// %s %s\n%s"):format(core.date(), core.clock(), defines)
  end

  local loaded = {}
  local function on(device)
    if device == "cpu" then
      local has_gpu = lf.device() ~= "cpu"
      kernels.refusals = kernels.refusals + (has_gpu and 0 or 1)
      fail(has_gpu and "its tensors are on the cpu" or "a CUDA kernel needs a GPU")
    end
    loaded[device] = loaded[device]
      or core.load_kernel(device, name, defines, assertions, files, options, uncached)
    return loaded[device]
  end
  if lf.device() ~= "cpu" then
    on(lf.device()) -- so that a compile error shows here
  end
  return core.named(name, function(...)
    core.launch(on(arguments.device_among(...)), ...)
    if kernels.noted then
      kernels.noted[#kernels.noted + 1] = text.case { select(2, ...) }
    end
  end)
end

return kernels
