-- A scratch folder, and the compilers that work in it.
local arguments = require "arguments"
local core = require "core"
local jobs = require "experiment.jobs"
local text = require "report.text"

local fail = arguments.fail

local MOST_LOG_BYTES = 1800
local REMEDY = "an extension needs the CUDA toolkit's nvcc, which LUNAFUSE_NVCC can name, and g++"

---@class Workshop
---@field folder Resource
---@field path string
---@field processes table<string, Resource> by the name of what they make
local Workshop = {}
Workshop.__index = Workshop

---@param near string the folder of the source
---@return Workshop
function Workshop.open(near)
  local folder, path = core.make_folder(near)
  return setmetatable({ folder = folder, path = path, processes = {} }, Workshop)
end

---@param files table<string, string> by name
function Workshop:write(files)
  core.write_files(self.folder, files)
end

function Workshop:__close()
  local _ <close> = self.folder
  for _, process in pairs(self.processes) do
    local _ <close> = process
  end
end

---@param product string
---@param ... string|string[] the command, in which $ stands for the folder; or words as they are
function Workshop:start(product, ...)
  local words = {}
  for _, part in ipairs { ... } do
    if type(part) == "table" then
      table.move(part, 1, #part, #words + 1, words)
    else
      for word in part:gmatch "%S+" do
        words[#words + 1] = word:gsub("%$", { ["$"] = self.path })
      end
    end
  end
  local process, problem = core.spawn(words, ("%s/%s.log"):format(self.path, product))
  if not process then
    fail("cannot run %s: %s; %s", words[1], problem, REMEDY)
  end
  self.processes[product] = process
end

---@param product string
---@param alone boolean? no other build may go on meanwhile
---@return string log
function Workshop:finish(product, alone)
  while not core.has_ended(self.processes[product]) do
    if alone or not jobs.give_way() then
      core.rest(jobs.NAP)
    end
  end
  return self:read(product .. ".log") or ""
end

---@param name string
---@return string? bytes, integer changed, string path
function Workshop:read(name)
  return core.read_built(self.path .. "/" .. name)
end

-- How nvcc says that a name is unknown, for the names that PyTorch would have had.
local UNKNOWN_NAMES = {
  'namespace "(torch[%w_:]*)" has no member[ %a]* "([%w_]+)"',
  '%a+ "(at)" has no member[ %a]* "([%w_]+)"',
  '%a+ "(at::[^"]*)" has no member[ %a]* "([%w_]+)"',
  '%a+ "(c10[^"]*)" has no member[ %a]* "([%w_]+)"',
  '%a+ "(pybind11[^"]*)" has no member[ %a]* "([%w_]+)"',
  "%f[%w_](torch)::(nn)::",
  'identifier "()(AT_[%w_]+)" is undefined',
  'identifier "()(TORCH_[%w_]+)" is undefined',
  'identifier "()(C10_[%w_]+)" is undefined',
}

---@param log string
---@return string a line about the names that the stand-in lacks, or nothing
local function lacking_names(log)
  local names = {}
  for _, pattern in ipairs(UNKNOWN_NAMES) do
    for owner, name in log:gmatch(pattern) do
      names[type(owner) == "string" and owner .. "::" .. name or name] = true
    end
  end
  return next(names)
      and ("lunafuse's stand-in for PyTorch's headers lacks %s; do that part in Lua\n"):format(
        table.concat(text.sorted_keys(names), ", ")
      )
    or ""
end

---@param product string
---@return string its bytes
function Workshop:expect(product)
  local log = self:finish(product)
  local bytes = self:read(product)
  if not bytes then
    log = log:gsub(self.path:gsub("%p", "%%%0") .. "/", ""):gsub("%f[%w]near/", "")
    log = log:gsub("\n%s*\n", "\n")
    fail("%s%s", lacking_names(log), log:sub(1, MOST_LOG_BYTES):match "^(.-)%s*$")
  end
  return bytes --[[@as string]]
end

return Workshop
