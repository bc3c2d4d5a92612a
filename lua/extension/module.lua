-- lf.extension: a whole .cu file, host code included, as a table of Lua functions.
local arguments = require "arguments"
local aten = require "extension.aten"
local core = require "core"
local kernels = require "experiment.kernel"
local nvcc = require "extension.nvcc"
local replay = require "extension.replay"
local sources = require "experiment.source"
local text = require "report.text"

local lf, fail = core.functions, arguments.fail

local CPP_NAME = "^[%a_:][%w_:<>, -]*$"
local KEYS = {
  source = "string",
  file = "string",
  functions = "table",
  defines = "table",
  options = "table",
}

---@class Instance an extension as it is loaded for one device
---@field resource Resource
---@field places table<string, integer> of its functions, by name
---@field is_void table<string, boolean> whether each returns nothing
---@field built Built to load again

---@class Extension
---@field source Source
---@field functions string[]
---@field instances table<string, Instance> by device
local Extension = {}
Extension.__index = Extension

---@param source Source
---@param functions string[]
---@return Extension
function Extension.new(source, functions)
  return setmetatable({ source = source, functions = functions, instances = {} }, Extension)
end

---One that has called exit() starts afresh, as a program would.
---@param device string
---@return Instance
function Extension:on(device)
  local instance = self.instances[device]
  if instance and core.is_loaded(instance.resource) then
    return instance
  end
  local arch = device ~= "cpu" and core.describe_machine(device).architecture:match "%d+" or nil
  local built = instance and instance.built
    or nvcc.build(self.source, self.functions, tonumber(arch))
  local shown = self.source.defines .. self.source.files[2]
  local resource, listed = core.load_extension(device, aten, built.library, built.traits, shown)
  instance = { resource = resource, built = built, places = {}, is_void = {} }
  for place = #listed, 1, -1 do -- of a name that is defined twice, the first stands
    local name = listed[place].name
    instance.places[name], instance.is_void[name] = place, listed[place].is_void
  end
  self.instances[device] = instance
  return instance
end

---The first GPU that a tensor is on, or else the CPU if there is a tensor at all.
---@param values table
---@param count integer
---@param depth integer
---@return string?
local function device_among(values, count, depth)
  local found
  for i = 1, count do
    local value = rawget(values, i)
    found = core.is_tensor(value) and value:device()
      or type(value) == "table" and depth > 0 and device_among(value, #value, depth - 1)
      or found
    if found and found ~= "cpu" then
      break
    end
  end
  return found
end

---Most extensions check for CUDA tensors, in words of their own, before they launch anything.
---@param ok boolean
---@param ... any
---@return any ...
local function note_refusal(ok, ...)
  if ok then
    return ...
  end
  local reason = tostring((...)):gsub("^.-:%d+: [^ ]*: ", "", 1):lower()
  kernels.refusals = kernels.refusals + ((reason:find "cuda" or reason:find "gpu") and 1 or 0)
  error((...), 0)
end

---@param name string
---@param ... any
---@return any ...
function Extension:call(name, ...)
  local default = lf.device()
  local device = device_among({ ... }, select("#", ...), 2) or default
  local instance = self:on(device == "cpu" and default or device)
  if kernels.noted then
    kernels.noted[#kernels.noted + 1] = instance.built.digest .. name .. text.case { ... }
  end
  if device == "cpu" and core.is_captured() then
    local probe = not instance.is_void[name] and Extension.new(self.source, self.functions)
    return replay.capture(self:export(name), probe and probe:export(name) or nil, ...)
  elseif instance.built.traits.is_foreign and core.is_captured() then
    fail("cannot capture an extension that uses %s", instance.built.traits.is_foreign)
  end
  local place = instance.places[name]
  if default == "cpu" and device == "cpu" then
    return note_refusal(pcall(core.call_extension, instance.resource, aten, place, device, ...))
  end
  return core.call_extension(instance.resource, aten, place, device, ...)
end

---@param name string
---@return function
function Extension:export(name)
  return core.named(name, function(...)
    -- Not a tail call: this frame tells an error that it comes from inside the library.
    local results = table.pack(self:call(name, ...))
    return table.unpack(results, 1, results.n)
  end)
end

---@param spec ExtensionSpec
---@return table<string, function>
local function extension(spec)
  core.toolchain() -- raises unless the script may build
  spec = arguments.options(spec, KEYS)
  local wanted = {}
  for i, name in pairs(spec.functions or {}) do
    if math.type(i) ~= "integer" or type(name) ~= "string" or not name:find(CPP_NAME) then
      fail("functions must be a list of C++ names, but has %s", core.describe(name))
    end
    wanted[#wanted + 1] = name
  end
  local self = Extension.new(sources.gather(spec), wanted)
  local places, functions = self:on(lf.device()).places, {}
  for _, name in ipairs(spec.functions and wanted or text.sorted_keys(places)) do
    if not places[name] then
      fail("the module of %s does not define %s", self.source.path, name)
    end
    functions[name] = self:export(name)
  end
  if not next(functions) then
    fail(
      '%s defines no functions with PYBIND11_MODULE; name them, as in functions = {"forward"}',
      self.source.path
    )
  end
  return functions
end

return { extension = extension }
