-- Turns a random program, { inputs = statements, body = statements }, into a script that stands
-- alone. A statement is { code = text }, with a `name` if it gives a value.
local program = {}

local INPUT_MAKER = [[
local function input(dtype, shape, state)
  local count, values = 1, {}
  for _, size in ipairs(shape) do count = count * size end
  for i = 1, count do
    state = state * 75 % 65537
    local value = ({ bool = state % 2, u8 = state % 7 })[dtype] or state % 9 - 4
    values[i] = dtype:find "f" and value / 2 or value
  end
  return lf.tensor(values, { dtype = dtype }):reshape(shape)
end
]]

function program.input_maker(library)
  return assert(load("local lf = ...\n" .. INPUT_MAKER .. "return input"))(library)
end

local function lines(statements, indent)
  local text = {}
  for i, statement in ipairs(statements) do
    local binding = statement.name and "local " .. statement.name .. " = " or ""
    text[i] = indent .. binding .. statement.code .. "\n"
  end
  return table.concat(text)
end

-- The script returns the function, which returns a list of results, and then its arguments.
function program.source(p)
  local names = {}
  for i, statement in ipairs(p.inputs) do names[i] = statement.name end
  local arguments = table.concat(names, ", ")
  return table.concat {
    'local lf = require "lunafuse"\n', INPUT_MAKER, lines(p.inputs, ""),
    "local function f(", arguments, ")\n",
    "  local results = {}\n",
    "  local function keep(value) results[#results + 1] = value end\n",
    lines(p.body, "  "),
    "  return results\nend\n",
    "return f, { ", arguments, " }\n",
  }
end

-- The function and its arguments, with `library` in the place of lunafuse.
function program.load(p, library)
  local scope = { require = function() return library end, ipairs = ipairs, select = select }
  return assert(load(program.source(p), "=program", "t", scope))()
end

-- Drops one statement after another, for as long as `still_fails` holds of what is left.
function program.shrink(p, still_fails)
  for _, statements in ipairs { p.body, p.body, p.inputs } do
    for i = #statements, 1, -1 do
      local dropped = table.remove(statements, i)
      local in_use = dropped.name and program.source(p):find("%f[%w]" .. dropped.name .. "%D")
      if in_use or not still_fails(p) then table.insert(statements, i, dropped) end
    end
  end
end

return program
