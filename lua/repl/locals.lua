-- Keeps an entry's top-level locals for later entries.
--
-- Each top-level statement is followed by one that hands over a closure for each name in the entry,
-- so an error loses nothing that came before it. Where a name is a local, the closure's upvalue is
-- that very variable, so later entries share it with the functions that have captured it.
local entries = require "repl.entries"

local globals, print, dump = _G, print, string.dump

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

---@param text string
---@return string
local function blanked(text)
  return (" "):rep(#text)
end

---The places before a word, or at the end, where a top-level statement can be put: there an empty
---one compiles, and changes no instruction.
---@param code string
---@return integer[]
local function gaps_between_statements(code)
  local gaps, instructions = {}, dump(assert(entries.compile(code)), true)
  local outside_brackets = code:gsub("%b{}", blanked) -- only to save time on large tables
  for at in (outside_brackets .. "x"):gmatch "()%f[%w_][%a_]" do
    ---@cast at -string, +integer
    local before = code:sub(1, at - 1) .. ";do end;"
    local whole = entries.compile(before) and entries.compile(before .. code:sub(at))
    gaps[#gaps + 1] = whole and dump(whole, true) == instructions and at or nil
  end
  return gaps
end

---@param code string
---@return string
local function with_hand_overs(code)
  if not code:find "%f[%w_]local%f[^%w_]" then
    return code
  end
  code = code .. "\n"
  local pieces, start = {}, 1
  for i, gap in ipairs(gaps_between_statements(code)) do
    pieces[i], start = code:sub(start, gap - 1), gap
  end
  pieces[#pieces + 1] = code:sub(start)
  return table.concat(pieces, handing_over(code))
end

---@class Locals
---@field scope table the environment of entries: the kept locals, then the globals
---@field getters table<string, fun(): any>
---@field compile fun(code: string): function

---@param debug debuglib
---@return Locals
return function(debug)
  local getters, is_constant, running, told = {}, {}, "", {}

  local function keep(closures)
    for name, get in pairs(closures) do
      if debug.getupvalue(get, 1) ~= "_ENV" then
        local attribute = running:match("%f[%w_]" .. name .. "%s*<%s*(%a+)%s*>")
        getters[name], is_constant[name] = get, attribute == "const" or attribute == "close"
        if attribute == "close" and not told[name] then
          told[name] = true
          print(("%s is closed after this line; for more, put them in do ... end"):format(name))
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
    running, told = code, {}
    return entries.compile(with_hand_overs(code), scope) or entries.compile(code, scope)
  end

  return { scope = scope, getters = getters, compile = compile }
end
