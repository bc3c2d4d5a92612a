-- Keeps an entry's top-level locals for later entries.
--
-- The entry is compiled with one more statement, which hands over a closure for each name in it.
-- Where a name is a local, the closure's upvalue is that very variable, so later entries share it
-- with the functions that have captured it.
local entries = require "repl.entries"

local globals, print = _G, print

local HAND_OVER = "_keep_locals_"

---@param code string
---@return string
local function handing_over(code)
  local fields, seen = {}, { _ENV = true }
  for name in code:gmatch "[%a_][%w_]*" do
    if not seen[name] and entries.compile("local " .. name) then
      seen[name], fields[#fields + 1] = true, ("%s=function() return %s end"):format(name, name)
    end
  end
  return (";%s{%s};"):format(HAND_OVER, table.concat(fields, ","))
end

---The code with that statement at its end, or before a return that ends it.
---@param code string
---@return string
local function with_hand_over(code)
  if not code:find "%f[%w_]local%f[^%w_]" then
    return code
  end
  local statement = handing_over(code)
  if entries.compile(code .. "\n" .. statement) then
    return code .. "\n" .. statement
  end
  for at in code:gmatch "()%f[%w_]return%f[^%w_]" do
    ---@cast at -string, +integer
    local before = code:sub(1, at - 1)
    local is_in_comment = entries.compile(before .. ")")
    if entries.compile(before) and not is_in_comment then
      return before .. statement .. code:sub(at)
    end
  end
  return code
end

---@class Locals
---@field scope table the environment of entries: the kept locals, then the globals
---@field getters table<string, fun(): any>
---@field compile fun(code: string): function

---@param debug debuglib
---@return Locals
return function(debug)
  local getters, is_constant, running = {}, {}, ""

  local function keep(closures)
    for name, get in pairs(closures) do
      if debug.getupvalue(get, 1) ~= "_ENV" then
        local attribute = running:match("%f[%w_]" .. name .. "%s*<%s*(%a+)%s*>")
        getters[name], is_constant[name] = get, attribute == "const" or attribute == "close"
        if attribute == "close" then
          print(("%s is closed now; to use it first, put the lines in do ... end"):format(name))
        end
      end
    end
  end

  local scope = setmetatable({ [HAND_OVER] = keep }, {
    __metatable = false,
    __index = function(_, name)
      if getters[name] then
        return getters[name]()
      end
      return globals[name]
    end,
    __newindex = function(_, name, value)
      if is_constant[name] then
        error(("attempt to assign to const variable '%s'"):format(name), 2)
      elseif getters[name] then
        debug.setupvalue(getters[name], 1, value)
      else
        globals[name] = value
      end
    end,
  })

  local function compile(code)
    running = code
    return entries.compile(with_hand_over(code), scope)
  end

  return { scope = scope, getters = getters, compile = compile }
end
