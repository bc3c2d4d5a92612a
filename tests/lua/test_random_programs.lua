-- Random programs must give the same results plain, fused, and on a reference in plain Lua.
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
local COUNT = setting("LUNAFUSE_TEST_PROGRAMS", lf.device() == "cpu" and 300 or 8)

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

local function run(p, library, wrap)
  local f, arguments = program.load(p, library)
  return { result = (wrap and wrap(f) or f)(table.unpack(arguments)), argument = arguments }
end

local function expect_all_match(actual, expected, when)
  for _, kind in ipairs { "result", "argument" } do
    for i, tensor in ipairs(expected[kind]) do
      expect_match(("%s %d%s"):format(kind, i, when), actual[kind][i], tensor)
    end
  end
end

local function expect_agreement(p, wrap)
  local expected = run(p, reference)
  local actual = run(p, lf, wrap)
  expect_all_match(actual, expected, "")

  -- Results must share memory with each other, and with the arguments, just where they should.
  for i, tensor in ipairs(expected.result) do
    if type(actual.result[i]) == "userdata" and tensor:is_writable() then
      tensor:fill(i % 100)
      actual.result[i]:fill(i % 100)
    end
  end
  expect_all_match(actual, expected, ", once each result is filled with its number,")
end

local function failure_of(p)
  for _, mode in ipairs { { "plain" }, { "fused", lf.fuse } } do
    local ok, failure = pcall(expect_agreement, p, mode[2])
    -- Shrinking can leave a program that the reference finds unsuitable.
    if not ok then return type(failure) == "string" and mode[1] .. ": " .. failure end
  end
end

local tests = {}

function tests.test_plain_and_fused_match_the_reference()
  for seed = FIRST_SEED, FIRST_SEED + COUNT - 1 do
    local p = generate(seed)
    if failure_of(p) then
      program.shrink(p, failure_of)
      lu.fail(("seed %d, %s\n\n%s"):format(seed, failure_of(p), program.source(p)))
    end
  end
end

return tests
