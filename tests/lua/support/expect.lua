-- Assertions that several test files share.
local lf = require "lunafuse"
local lu = require "luaunit"

local expect = {}

local function same(actual, expected, tolerance)
  if type(expected) ~= "table" then
    local close = type(expected) == "number"
      and math.abs(actual - expected) <= tolerance * math.max(1, math.abs(expected))
    return actual == expected
      or (actual ~= actual and expected ~= expected)
      or (close and math.abs(expected) < math.huge)
  end
  for i = 1, math.max(#expected, 1) do
    if
      type(actual) ~= "table"
      or #actual ~= #expected
      or not same(actual[i], expected[i], tolerance)
    then
      return false
    end
  end
  return true
end

-- The tensor holds these nested values: exactly, or within a relative tolerance.
function expect.values(t, expected, tolerance)
  local actual = t:totable()
  if not same(actual, expected, tolerance or 0) then
    lu.fail(("expected %s\nactual %s"):format(lu.prettystr(expected), lu.prettystr(actual)))
  end
end

-- The call raises a message that has each of these texts in it.
function expect.error(f, ...)
  local ok, message = pcall(f)
  lu.assertFalse(ok, "no error was raised")
  for _, text in ipairs { ... } do
    lu.assertStrContains(message, text)
  end
end

-- The kinds of the steps that the function is cut into, joined by spaces.
function expect.steps(kinds, f, ...)
  local steps, actual = lf.explain(f, ...), {}
  for i, step in ipairs(steps) do
    actual[i] = step.kind
  end
  lu.assertEquals(table.concat(actual, " "), kinds, tostring(steps))
  return steps
end

-- Runs a check on the function as it is, and fused.
function expect.plain_and_fused(f, check)
  check(f)
  check(lf.fuse(f))
end

return expect
