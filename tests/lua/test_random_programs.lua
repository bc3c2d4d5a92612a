-- Random programs must give the same results plain, fused, captured, and on a Lua reference.
-- LUNAFUSE_TEST_SEED is the first program's seed, and LUNAFUSE_TEST_PROGRAMS how many to run.
local lf = require "lunafuse"
local lu = require "luaunit"
local generate = require "random_programs.generator"
local program = require "random_programs.program"
local reference = require "random_programs.reference"

local function setting(name, default)
  return assert(math.tointeger(tonumber(os.getenv(name) or default)), name .. " is not an integer")
end

local FIRST_SEED = setting("LUNAFUSE_TEST_SEED", 1)
-- A GPU compiles a kernel for nearly every step of these.
local COUNT = setting("LUNAFUSE_TEST_PROGRAMS", lf.device() == "cpu" and 200 or 8)

local function flatten(value, list)
  if type(value) == "table" then
    for _, item in ipairs(value) do flatten(item, list) end
  else
    list[#list + 1] = value == true and 1 or value or 0
  end
  return list
end

-- `actual` is a tensor, or the Lua value that was read from one.
local function expect_match(what, actual, expected)
  if type(actual) == "userdata" then
    local form = actual:dtype() .. lu.prettystr(actual:shape())
    local wanted = expected.dtype .. lu.prettystr(expected.shape)
    if form ~= wanted then error(("%s is %s, not %s"):format(what, form, wanted), 0) end
    actual = actual:totable()
  end
  local values = flatten(actual, {})
  for i, cell in ipairs(expected.cells) do
    local close = math.abs(values[i] - cell.value) <= cell.radius
    if not close then
      local message = "element %d of %s is %.17g, not %.17g +- %.3g"
      error(message:format(i, what, values[i], cell.value, cell.radius), 0)
    end
  end
end

local function expect_all_match(actual, expected, when)
  for _, kind in ipairs { "result", "argument" } do
    for i, value in ipairs(actual[kind]) do
      expect_match(("%s %d%s"):format(kind, i, when), value, expected[kind][i])
    end
  end
end

local function plainly(f, ...) return f(...) end

-- Tensors like these, with other values.
local function decoys(...)
  local list = {}
  for i, t in ipairs { ... } do list[i] = lf.ones(t:shape(), { dtype = t:dtype() }) end
  return list
end

local WAYS = {
  { name = "plain", call = plainly },
  { name = "fused", call = function(f, ...) return lf.fuse(f)(...) end },
  { name = "fused again, from the cache", call = function(f, ...) return lf.fuse(f)(...) end },
  {
    name = "captured",
    cannot_read = true,
    call = function(f, ...) return lf.capture(f, ...)(...) end,
  },
  {
    name = "captured on a table",
    cannot_read = true,
    call = function(f, ...)
      local model = { weights = { ... } }
      return lf.capture(function(t) return f(table.unpack(t.weights)) end, model)(model)
    end,
  },
  {
    name = "captured on a table whose tensors are then replaced",
    cannot_read = true,
    may_refuse = "has changed",
    call = function(f, ...)
      local model = { weights = decoys(...) }
      local g = lf.capture(function(t) return f(table.unpack(t.weights)) end, model)
      for i, t in ipairs { ... } do model.weights[i] = t end
      return g(model)
    end,
  },
  {
    name = "captured on an argument that is also an upvalue, and then replaced",
    cannot_read = true,
    may_refuse = "cannot be replaced",
    call = function(f, ...)
      local upvalues = { ... }
      local last = upvalues[#upvalues]
      local g = lf.capture(function(t) return f(table.unpack(upvalues)), t:clone() end, last)
      return (g(decoys(last)[1]))
    end,
  },
  {
    name = "captured while it makes a tensor for later calls, then called",
    cannot_read = true,
    may_refuse = "no values",
    call = function(f, first, ...)
      local saved
      local function lazy(...)
        saved = saved or first:clone()
        return f(first:copy(saved), ...)
      end
      pcall(lf.capture, lazy, ...)
      return lazy(...)
    end,
  },
  {
    name = "fused, then stopped by an error", -- which leaves only the writes to check
    call = function(f, ...)
      local _, failure = pcall(lf.fuse(function(...) error(f(...) and "stop", 0) end), ...)
      assert(failure == "stop", failure)
      return {}
    end,
  },
}

local function run(p, library, call)
  local f, arguments = program.load(p, library)
  return { result = call(f, table.unpack(arguments)), argument = arguments }
end

local function expect_agreement(p, way)
  local expected = run(p, reference, plainly)
  local actual = run(p, lf, way.call)
  expect_all_match(actual, expected, "")

  -- Results must share memory with each other, and with the arguments, just where they should.
  for i, value in ipairs(actual.result) do
    if type(value) == "userdata" and expected.result[i]:is_writable() then
      expected.result[i]:fill(i % 100)
      value:fill(i % 100)
    end
  end
  expect_all_match(actual, expected, ", once each result is filled with its number,")
end

local function failure_of(p)
  local reads = program.source(p):find "totable" or program.source(p):find "sync"
  for _, way in ipairs(WAYS) do
    if not (reads and way.cannot_read) then
      local ok, failure = pcall(expect_agreement, p, way)
      if not ok and way.may_refuse then ok = tostring(failure):find(way.may_refuse) end
      -- Shrinking can leave a program that the reference finds unsuitable.
      if not ok then return type(failure) == "string" and way.name .. ": " .. failure end
    end
  end
end

local tests = {}

function tests.test_every_way_of_running_matches_the_reference()
  for seed = FIRST_SEED, FIRST_SEED + COUNT - 1 do
    local p = generate(seed)
    if failure_of(p) then
      program.shrink(p, failure_of)
      lu.fail(("seed %d, %s\n\n%s"):format(seed, failure_of(p), program.source(p)))
    end
  end
end

return tests
