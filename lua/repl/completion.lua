-- The words that can finish the one at the end of some text. Nothing in the text is run.
local core = require "core"

local globals = _G

local completion = {}

local KEYWORDS = "break else elseif false function goto local repeat return then true until while"
local MOST_METATABLES = 8

---Adds the names that can be looked up in a value, without calling a metamethod.
---@param names table<string, any>
---@param value any
---@return table<string, any> names with their values
local function add_members(names, value)
  value = core.is_tensor(value) and core.methods or type(value) == "string" and string or value
  for _ = 1, MOST_METATABLES do
    if type(value) ~= "table" then
      break
    end
    for name, member in next, value do
      if names[name] == nil and type(name) == "string" and name:find "^[%a_][%w_]*$" then
        names[name] = member
      end
    end
    local metatable = getmetatable(value)
    value = type(metatable) == "table" and rawget(metatable, "__index")
  end
  return names
end

---The names that can follow a path such as "", "lf." or "model.weight:", with their values.
---@param path string
---@param locals Locals
---@return table<string, any>
function completion.members(path, locals)
  local names = {}
  for name, get in next, locals.getters do
    names[name] = get()
  end
  add_members(names, globals)
  for part in path:gmatch "[^.:]+" do
    names = add_members({}, names[part])
  end
  return names
end

---The function of the module in whose arguments the text ends, and the innermost open bracket.
---@param text string
---@return Entry?, string? bracket
local function enclosing_call(text)
  local open = {}
  for at, bracket in text:gmatch "()([(){}])" do
    if bracket:find "[({]" then
      open[#open + 1] = at
    else
      open[#open] = nil
    end
  end
  for i = #open, 1, -1 do
    local name = text:sub(1, open[i] - 1):match "[.:]([%w_]+)%s*$"
    if name then
      return require("help").entry(name), text:sub(open[#open], open[#open])
    end
  end
end

---@param before string the text before the word
---@param prefix string of the word
---@param locals Locals
---@return table<string, any>
local function candidates(before, prefix, locals)
  local path = before:match "[%w_.:]*[.:]$"
  if path and not path:find "%.%.$" then
    if path:find "^[%a_]" then
      return completion.members(path, locals)
    end
    -- What a call or an index gives is unknown, but it is likely to be a tensor.
    return path:find ":$" and core.methods or {}
  elseif before:find "[\"']$" then
    local called, key = before:match "[.:]([%w_]+)%s*.$", before:match "([%w_]+)%s*=%s*.$"
    local entry = called and require("help").entry(called) or enclosing_call(before)
    return entry and (entry.options[key] or entry.choices) or {}
  end
  local entry, bracket = enclosing_call(before)
  if entry and bracket == "{" and before:find "[{,]%s*$" then
    for option in next, entry.options do
      if option:sub(1, #prefix) == prefix then
        return entry.options
      end
    end
  end
  local names = completion.members("", locals)
  for keyword in KEYWORDS:gmatch "%a+" do
    names[keyword] = true
  end
  return names
end

---@param text string
---@param locals Locals
---@return string[]
function completion.words(text, locals)
  local before, prefix = text:match "^(.-)([%w_]*)$"
  local words = {}
  for name in next, candidates(before, prefix, locals) do
    if name:sub(1, #prefix) == prefix then
      words[#words + 1] = name
    end
  end
  table.sort(words)
  return words
end

return completion
