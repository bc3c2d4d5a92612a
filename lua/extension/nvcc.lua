-- Builds an extension with nvcc, or finds it in the cache.
local Workshop = require "extension.workshop"
local arguments = require "arguments"
local core = require "core"
local imports = require "extension.imports"
local jobs = require "experiment.jobs"
local prelude = require "extension.prelude"
local text = require "report.text"

local SUPPORT = { "call", "values", "streams", "cudart", "cublas" }
local HOST_FLAGS = "-std=c++17 -w -Xcompiler=-fPIC,-fvisibility=hidden,-fno-gnu-unique"
local SUPPORT_FLAGS = "-O1 -Xcompiler=-ffunction-sections,-fdata-sections"
-- CUB's profiler marks load a library, which would make the extension foreign.
local SOURCE_FLAGS = "--expt-relaxed-constexpr -DCCCL_DISABLE_NVTX -I$/include -I$/lunafuse "
  .. "-Xcompiler=-iquote,$/near -MMD -MF $/extension.d"
local LINK_FLAGS = "-shared -cudart=none -Xcompiler=-static-libstdc++ "
  .. "-Xlinker=-T,$/lunafuse/support/link.ld,--gc-sections,--exclude-libs=ALL,-z,defs,--as-needed"
-- With no GPU to build for, the kernels are only checked, as for the one that accepts the most.
local CHECKED_ARCH = 90
local OLDEST_ARCH = 75

---@class Toolchain
---@field nvcc string
---@field files table<string, string> the stand-in and the support library
---@field libraries string the toolkit's folder of them
---@field architectures table<integer, true> that it knows
---@field identity string of all of that
local toolchain

---@param files table<string, string>
---@return string
local function digest_of(files)
  local parts = {}
  for i, name in ipairs(text.sorted_keys(files)) do
    parts[i] = name .. "\0" .. files[name]
  end
  return core.digest(table.concat(parts, "\0"))
end

---Raises unless there is an nvcc that works.
local function find_toolchain()
  local nvcc, files = core.toolchain()
  if toolchain and toolchain.nvcc == nvcc then
    return
  end
  local workshop <close> = Workshop.open "/"
  workshop:start("plan", { nvcc }, "--dryrun -c $/none.cu")
  workshop:start("architectures", { nvcc }, "--list-gpu-arch")
  local plan, architectures = workshop:finish("plan", true), {}
  for arch in workshop:finish("architectures", true):gmatch "compute_(%d+)" do
    architectures[tonumber(arch)] = true
  end
  local versions = plan:match "%-D__CUDACC_VER_MAJOR.-BUILD__=%d+"
    or arguments.fail("%s does not work: %s", nvcc, plan:sub(-500))
  local libraries = core.toolkit_library "cudart"
    or plan:match 'LIBRARIES=[^\n]*"%-L([^"\n]*)"'
    or "/usr/lib"
  local facts = { versions, libraries, plan:match "gnu_version=%d+" or "", digest_of(files) }
  local recipe = core.source "extension/nvcc.lua" .. core.source "extension/imports.lua"
  local identity = core.digest(table.concat(facts, "\0") .. recipe)
  toolchain = {
    nvcc = nvcc,
    files = files,
    libraries = libraries,
    architectures = architectures,
    identity = identity,
  }
end

---@param options string[]
---@param arch integer?
---@return string
local function target_flags(options, arch)
  for _, option in ipairs(options) do
    if option:find "^%-%-?gen%a*%-?code" or option:find "^%-[-gpu]*arch" then
      return ""
    end
  end
  local number = arch or CHECKED_ARCH
  -- A GPU that nvcc does not know runs the PTX of the newest before it that nvcc does know.
  if not toolchain.architectures[number] then
    repeat
      number = number - 1
    until toolchain.architectures[number] or number <= OLDEST_ARCH
    return (("-gencode=arch=compute_#,code=compute_#"):gsub("#", number))
  end
  -- The PTX serves a GPU that LUNAFUSE_ARCH makes play an older one.
  local flags = "-gencode=arch=compute_#,code=" .. (arch and "[sm_#,compute_#]" or "compute_#")
  return (flags:gsub("#", number .. (number >= 90 and "a" or "")))
end

---@class Built
---@field library string its bytes
---@field traits HostTraits
---@field digest string of the library

---@param library string
---@param traits string those that it has, as name=symbol
---@return Built
local function built(library, traits)
  local flags = {}
  for name, symbol in traits:gmatch "(%S+)=(%S+)" do
    flags[name] = symbol
  end
  return { library = library, traits = flags, digest = core.digest(library) }
end

-- An entry of the cache: the library, its traits, and the path and digest of each header.
local ENTRY, HEADER = "s4s4s4", "zz"

---@param entry string?
---@return Built?
local function if_current(entry)
  if not entry then
    return nil
  end
  local library, traits, headers = ENTRY:unpack(entry)
  for path, digest in headers:gmatch "([^\0]*)\0([^\0]*)\0" do
    if core.digest(core.read_built(path) or "") ~= digest then
      return nil
    end
  end
  return built(library, traits)
end

---@param workshop Workshop
---@param main string the name of the source, whose text is in the key
---@return string # the headers that the compiler read
local function list_headers(workshop, main)
  local _, began = workshop:read "extension.cu"
  local rule, headers = (workshop:read "extension.d" or ""):gsub("\\\n", ""):gsub("\\ ", "\0"), {}
  for name in rule:gsub("^.-:", ""):gmatch "%S+" do
    name = name:gsub("\0", " ")
    -- The rule also has the names that #line gives, which need not be files.
    local bytes, changed, path = core.read_built(name)
    if bytes and name ~= main and not path:find(workshop.path, 1, true) then
      if changed > began then
        arguments.fail("%s was changed while it was being compiled", path)
      end
      headers[#headers + 1] = HEADER:pack(path, core.digest(bytes))
    end
  end
  return table.concat(headers)
end

---pip's wheels have no file that -lcudart would find, and no stub of the driver's library.
---@param name string of a library
---@return string
local function link_flag(name)
  local _, file = core.toolkit_library(name)
  local _, cudart = core.toolkit_library "cudart"
  if name == "cuda" and cudart and cudart ~= "libcudart.so" then
    file = "libcuda.so.1"
  end
  return file and "-l:" .. file or "-l" .. name
end

---@param workshop Workshop
---@param objects string
---@param options string[]
---@param target string
---@return string library, string traits
local function link(workshop, objects, options, target)
  workshop:start("imports", "nm -P -u $/extension.o")
  workshop:start("support", "nm -P -g", objects)
  local symbols, intercepted, flags, traits = {}, {}, {}, {}
  for symbol in workshop:finish("imports"):gmatch "(%S+) [Uw]" do
    symbols[#symbols + 1] = symbol
  end
  for symbol in workshop:finish("support"):gmatch "__wrap_(%S+) T" do
    intercepted[symbol], flags[#flags + 1] = true, "-Xlinker=--wrap=" .. symbol
  end
  local found, libraries = imports.examine(symbols, intercepted)
  for name in pairs(libraries) do
    flags[#flags + 1] = link_flag(name)
  end
  for name, symbol in pairs(found) do
    traits[#traits + 1] = name .. "=" .. symbol
  end
  flags[#flags + 1] = "-L" .. toolchain.libraries
  flags[#flags + 1] = "-Xlinker=-rpath=" .. toolchain.libraries
  local separate = table.concat(options, " "):find "%-r[de]%a*%-?[c=d]" -- -rdc, or its long name
  flags[#flags + 1] = not separate and "--no-device-link" or nil
  local inputs = "$/extension.o " .. objects .. " -o $/extension.so"
  workshop:start("extension.so", { toolchain.nvcc }, LINK_FLAGS, target, inputs, flags, options)
  return workshop:expect "extension.so", table.concat(traits, " ")
end

local is_compiling_support = false

---Builds that run side by side leave it to the first.
---@param workshop Workshop
local function provide_support(workshop)
  while is_compiling_support and jobs.give_way() do
  end
  is_compiling_support = true
  local _ <close> = setmetatable({}, {
    __close = function()
      is_compiling_support = false
    end,
  })
  local missing = {}
  for _, name in ipairs(SUPPORT) do
    local object = core.load_cached(toolchain.identity .. name)
    if object then
      workshop:write { [name .. ".o"] = object }
    else
      local job = ("-c $/lunafuse/support/#.cpp -o $/#.o"):gsub("#", name)
      workshop:start(name .. ".o", { toolchain.nvcc }, HOST_FLAGS, SUPPORT_FLAGS, job)
      missing[#missing + 1] = name
    end
  end
  for _, name in ipairs(missing) do
    core.store_cached(toolchain.identity .. name, workshop:expect(name .. ".o"))
  end
end

---@param source Source
---@param files table<string, string> that wrap it
---@param target string
---@return string library, string traits, string headers
local function compile(source, files, target)
  local options, near = source.options, source.path:match "^(.*/)" or "."
  for name, contents in pairs(toolchain.files) do
    files["lunafuse/" .. name] = contents
  end
  local workshop <close> = Workshop.open(near)
  workshop:write(files)
  local nvcc, job = { toolchain.nvcc }, "-c $/extension.cu -o $/extension.o"
  -- Host code that only launches kernels gains nothing for the time that optimising it takes.
  local level = files["extension.cu"]:find "__global__" and "" or "-O2"
  workshop:start("extension.o", nvcc, HOST_FLAGS, SOURCE_FLAGS, level, target, job, options)
  provide_support(workshop)
  workshop:expect "extension.o"
  local objects = table.concat(SUPPORT, " "):gsub("%S+", "$/%0.o")
  local library, traits = link(workshop, objects, options, target)
  return library, traits, list_headers(workshop, source.files[1])
end

---@param source Source
---@param functions string[] to export, besides those of its module
---@param arch integer? of the GPU, as 90
---@return Built
local function build(source, functions, arch)
  find_toolchain()
  local files, target = prelude.files(source, functions), target_flags(source.options, arch)
  local parts = { toolchain.identity, digest_of(files), target }
  table.move(source.files, 1, #source.files, #parts + 1, parts)
  table.move(source.options, 1, #source.options, #parts + 1, parts)
  if source.reads_others then -- perhaps by relative paths
    parts[#parts + 1] = select(3, core.read_built ".")
  end
  local key = table.concat(parts, "\0")
  local found = if_current(core.load_cached(key))
  if found then
    return found
  end
  local library, traits, headers = compile(source, files, target)
  core.store_cached(key, ENTRY:pack(library, traits, headers))
  return built(library, traits)
end

return { build = build }
