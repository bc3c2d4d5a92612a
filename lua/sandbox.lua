-- Cuts the standard library of a host's runtime down to what is granted, and makes sure that a
-- script can be stopped. runtime/embed/limits.c explains the guards.

---@class Grants
---@field files boolean
---@field os boolean
---@field native boolean
---@field debug boolean
---@field folder string?

---@type Grants, fun(path: string), fun(f: function): function, fun(f: function): function
local granted, check_readable, guard_coroutine, guard_handler = ...

-- A script can replace any global, so the ones used here are taken first.
local G, error, rawget, type = _G, error, rawget, type
local load, loadfile, setmetatable, xpcall = load, loadfile, setmetatable, xpcall
local create, status, gsub = coroutine.create, coroutine.status, string.gsub
local resume, close = guard_coroutine(coroutine.resume), guard_coroutine(coroutine.close)

---@param name string
---@param value any
local function replace(name, value)
  G[name], package.loaded[name] = value, type(value) == "table" and value or nil
end

---@param thread thread
---@param ok boolean
---@param ... any
---@return any ...
local function results_or_error(thread, ok, ...)
  if ok then
    return ...
  end
  local closed, problem = true, nil
  if status(thread) == "dead" then
    closed, problem = close(thread)
  end
  error(closed and ... or problem, 0)
end

G.coroutine.resume, G.coroutine.close = resume, close
function G.coroutine.wrap(f)
  local thread = create(f)
  return function(...)
    return results_or_error(thread, resume(thread, ...))
  end
end

replace("xpcall", function(f, handler, ...)
  return xpcall(f, guard_handler(handler), ...)
end)

if granted.folder then
  package.path = gsub("@/?.lua;@/?/init.lua;", "@", { ["@"] = granted.folder }) .. package.path
end
if granted.files and granted.os and granted.native and granted.debug then
  return
end

local mode = granted.debug and "bt" or "t"

local function load_granted_file(path, _, ...)
  check_readable(path)
  return loadfile(path, mode, ...)
end

local searchpath, pcall = package.searchpath, pcall

---@param name string
---@return function|string loader, string? path
local function search_granted_files(name)
  local path
  if granted.files then
    path = searchpath(name, package.path)
  elseif granted.folder then
    local stem = granted.folder .. "/" .. gsub(name, "%.", "/")
    path = pcall(check_readable, stem .. ".lua") and stem .. ".lua" or stem .. "/init.lua"
    path = pcall(check_readable, path) and path or nil
  end
  if not path then
    return "no file among those that the host has granted"
  end
  local chunk, problem = load_granted_file(path)
  return chunk or error(problem, 0), path
end

replace("loadfile", load_granted_file)
replace("dofile", function(path)
  local chunk, problem = load_granted_file(path)
  return (chunk or error(problem, 0))()
end)
package.searchers[2] = search_granted_files

if not granted.native then
  G.package.loadlib, package.searchers[3], package.searchers[4] = nil, nil, nil
end

if not granted.os then
  G.io.popen = nil
  replace("os", nil)
  replace("warn", nil)
end

if not granted.files then
  G.package.searchpath = nil
  replace("io", nil)
end

if not granted.debug then
  replace("debug", nil)
  replace("load", function(chunk, name, _, ...)
    return load(chunk, name, "t", ...)
  end)
  -- No hook runs in a finalizer, so one could not be stopped.
  replace("setmetatable", function(object, metatable)
    if type(metatable) == "table" and rawget(metatable, "__gc") ~= nil then
      error("the host has not granted this script __gc", 2)
    end
    return setmetatable(object, metatable)
  end)
end
