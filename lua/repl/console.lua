-- A REPL's state: runs entries, shows their values, and explains their errors.
local completion = require "repl.completion"
local core = require "core"
local display = require "repl.display"
local entries = require "repl.entries"
local new_locals = require "repl.locals"

local globals, lf = _G, core.functions
local print, xpcall = print, xpcall

---Prints the values, and keeps the first in `_`.
---@param ... any
local function show(...)
  local values, separator = table.pack(...), "\t"
  if values[1] ~= nil then
    rawset(globals, "_", values[1])
  end
  for i = 1, values.n do
    values[i] = display(values[i])
    separator = values[i]:find "\n" and "\n" or separator
  end
  if values.n > 0 then
    print(table.concat(values, separator))
  end
end

---What to add to Lua's complaint about a nil.
---@param message string
---@param code string
---@param locals Locals
---@return string
local function hint(message, code, locals)
  local kind, name = message:match "a nil value %((%a+) '([%w_]+)'%)$"
  if kind == "global" then
    return rawget(lf, name) ~= nil and ("; did you mean 'lf.%s'?"):format(name)
      or core.suggest(name, completion.members("", locals))
  end
  local owner = name and code:match("([%a_][%w_.]*[.:])" .. name .. "%f[^%w_]")
  return owner and core.suggest(name, completion.members(owner, locals)) or ""
end

---The frames of the user's own code, if they say more than the message does.
---@param debug debuglib
---@return string
local function traceback(debug)
  local lines = {}
  for line in debug.traceback("", 3):gmatch "\n\t[^\n]*" do
    if not (line:find "^%s*%[C%]" or line:find "^%s*lunafuse/" or line:find "^%s*%(%.%.%.tail") then
      lines[#lines + 1] = line
    end
  end
  return #lines > 1 and "\nstack traceback:" .. table.concat(lines) or ""
end

---@param debug debuglib
---@return table
return function(debug)
  local console, locals = {}, new_locals(debug)
  for name, value in pairs { lf = lf, help = lf.help } do
    globals[name] = rawget(globals, name) or value
  end

  ---@param code string
  ---@return string? problem
  local function run(code)
    if code:find "^return%s+help%s*$" and locals.scope.help == lf.help then
      code = "help()"
    end
    local ok, problem = xpcall(function()
      show(locals.compile(code)())
    end, function(raised)
      local message = display(raised)
      return message .. hint(message, code, locals) .. traceback(debug)
    end)
    return not ok and (type(problem) == "string" and problem or "error") or nil
  end

  ---How long the first entry is, and then a function that runs it, or else what is wrong with it.
  ---@param text string
  ---@return integer, function|string?
  function console.read(text)
    local length, code, problem = entries.first(text)
    return length, code and function()
      return run(code)
    end or problem
  end

  ---@param text string
  ---@return string words each followed by a newline
  function console.complete(text)
    local words = completion.words(text, locals)
    return #words > 0 and table.concat(words, "\n") .. "\n" or ""
  end

  return console
end
