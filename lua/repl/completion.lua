-- The words that can finish the one at the end of some text. Nothing in the text is run.
local core = require "core"

local globals = _G

local completion = {}

local KEYWORDS = "break else elseif false function goto local repeat return then true until while"
local MOST_METATABLES = 8

---Adds the keys that can be looked up in a value, without calling a metamethod.
---@param members table
---@param value any
---@return table members with their values
local function add_members(members, value)
  value = core.is_tensor(value) and core.methods or type(value) == "string" and string or value
  for _ = 1, MOST_METATABLES do
    if type(value) ~= "table" then
      break
    end
    for key, member in next, value do
      if members[key] == nil then
        members[key] = member
      end
    end
    local metatable = getmetatable(value)
    value = type(metatable) == "table" and rawget(metatable, "__index")
  end
  return members
end

---The keys that can follow a path such as "", "lf.", "model.layers[2]:" or 'w["a.b"]', with their
---values.
---@param path string
---@param locals Locals
---@return table
function completion.members(path, locals)
  local members = {}
  for name, get in next, locals.getters do
    members[name] = get()
  end
  add_members(members, globals)
  while path:find "[^.:]" do
    local key, rest = path:match "^[.:]?([%w_]+)(.*)"
    if not key then
      local literal
      literal, rest = path:match "^(%b[])(.*)"
      key = literal and (literal:match "^.%s*[\"'](.*)[\"']%s*.$" or tonumber(literal:sub(2, -2)))
    end
    members, path = add_members({}, members[key]), rest or ""
  end
  return members
end

---The chain of names and indices that the text ends with.
---@param text string
---@return string
local function last_path(text)
  local rest = text
  repeat
    local before = rest
    rest = rest:gsub("%b[]$", ""):gsub("[%w_.:]+$", "")
  until rest == before
  return (text:sub(#rest + 1):gsub("^[%w_.:]*%.%.", ""))
end

---Where the quote is that the last line leaves open, if any.
---@param text string
---@return integer?
local function open_quote(text)
  local open, escaped
  for at, mark in text:gmatch "()([\"'\\\n])" do
    if at ~= escaped then
      escaped = mark == "\\" and at + 1
      if mark == "\n" or open and mark == text:sub(open, open) then
        open = nil
      elseif not open and not escaped then
        open = at
      end
    end
  end
  return open --[[@as integer?]]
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

---@param typed string
---@return table<string, boolean>
local function files_like(typed)
  local folder, start = typed:match "^(.-)([^/]*)$"
  local is_allowed, names = pcall(core.list_folder, folder == "" and "." or folder)
  local paths = {}
  for _, name in ipairs(is_allowed and names or {}) do
    paths[folder .. name] = not name:find "^%." or start:find "^%." and not name:find "^%.+/" or nil
  end
  return paths
end

---The keys of a table, the choices of an argument, or else files.
---@param before string the text before the quote
---@param typed string after it
---@param locals Locals
---@return table
local function strings_after(before, typed, locals)
  local indexed = before:match "^(.*)%[%s*$"
  if indexed then
    local path = last_path(indexed)
    return path:find "^[%a_]" and completion.members(path, locals) or {}
  end
  local called, key = before:match "[.:]([%w_]+)%s*$", before:match "([%w_]+)%s*=%s*$"
  local entry = called and require("help").entry(called) or enclosing_call(before)
  local choices = entry and (entry.options[key] or entry.choices)
  local first = entry and before:find "[%w_]%s*%(?%s*$" and entry.parameters[1]
  local is_path = first and first.name == "path" or not (choices and next(choices))
  return is_path and files_like(typed) or choices or {}
end

---@param before string the text before the word
---@param prefix string of the word
---@param locals Locals
---@return table
local function names_after(before, prefix, locals)
  local path = last_path(before)
  if path:find "[.:]$" then
    local members = path:find "^[%a_]" and completion.members(path, locals) or {}
    -- What a call or an index gives may be unknown, but it is likely to be a tensor.
    return path:find "^[^%a_]*:$" and core.methods
      or path:find "%]:$" and not next(members) and core.methods
      or members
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

---Each starts where the letters, digits and underscores at the end of the text do.
---@param text string
---@param locals Locals
---@return string[]
function completion.words(text, locals)
  local before, prefix = text:match "^(.-)([A-Za-z0-9_]*)$"
  local quote, typed, pattern, candidates = open_quote(text), prefix, "^[%a_][%w_]*$", nil
  if quote then
    typed, pattern = text:sub(quote + 1), "^[^%c\\" .. text:sub(quote, quote) .. "]+$"
    candidates = strings_after(text:sub(1, quote - 1), typed, locals)
  end
  local words = {}
  for name in next, candidates or names_after(before, prefix, locals) do
    if type(name) == "string" and name:sub(1, #typed) == typed and name:find(pattern) then
      words[#words + 1] = name:sub(#typed - #prefix + 1)
    end
  end
  table.sort(words)
  return words
end

return completion
