-- multinomial.
local lf = require "lunafuse"
local lu = require "luaunit"
local expect = require "support.expect"

local REPLACE = { replacement = true }
local WEIGHTS, DRAWS = { 0, 1, 2, 0, 4, 3, 0 }, 20000

local tests = {}

-- Each index must come within five standard deviations of its share.
local function assert_shares(indices, chance_of)
  local counts = { 0, 0, 0, 0, 0, 0, 0 }
  for _, index in ipairs(indices:reshape({ DRAWS }):totable()) do
    counts[index] = counts[index] + 1
  end
  for i, count in ipairs(counts) do
    local p = chance_of(i)
    lu.assertAlmostEquals(count, DRAWS * p, 5 * math.sqrt(DRAWS * p * (1 - p)))
  end
end

local function first_chance(i)
  return WEIGHTS[i] / 10
end

local function second_chance(i)
  local chance = 0
  for first, weight in ipairs(WEIGHTS) do
    chance = chance + (first == i and 0 or first_chance(first) * WEIGHTS[i] / (10 - weight))
  end
  return chance
end

function tests.test_draws_follow_the_weights_at_any_scale()
  for dtype, scale in pairs { f32 = 2 ^ -140, bf16 = 2 ^ 125, f64 = 2 ^ 1020 } do
    local weights = (lf.tensor(WEIGHTS, { dtype = "f64" }) * scale):to(dtype)
    local rows = weights:expand { DRAWS, #WEIGHTS }
    assert_shares(rows:multinomial(1), first_chance)
    assert_shares(weights:multinomial(DRAWS, REPLACE), first_chance)
    local two = rows:multinomial(2)
    assert_shares(two:select(2, 1), first_chance)
    assert_shares(two:select(2, 2), second_chance)
  end
end

function tests.test_each_row_has_its_own_weights()
  for _, length in ipairs { 1, 2, 8, 5000 } do
    local chosen = lf.randint({ 2, 3, 1 }, 1, length)
    local weights = chosen:eq(lf.arange(1, length)):to "f32"
    expect.values(weights:multinomial(1), chosen:totable())
    expect.values(weights:multinomial(4, REPLACE), chosen:expand({ 2, 3, 4 }):totable())
  end
  expect.values((lf.ones({ 300 }):multinomial(300):sort()), lf.arange(1, 300):totable())
  lu.assertEquals(lf.ones({ 0, 3 }):multinomial(2):shape(), { 0, 2 })
end

function tests.test_a_replay_draws_what_the_plain_function_would()
  local weights = lf.rand { 4, 1000 }
  local function sample()
    local one, three = weights:multinomial(1), weights:multinomial(3)
    return lf.cat({ one, three, weights:multinomial(3, REPLACE) }, 2)
  end
  local replay = lf.capture(sample)
  lf.seed(7)
  local first, second = sample():totable(), sample():totable()
  lu.assertNotEquals(first, second)
  lf.seed(7)
  expect.values(replay(), first)
  expect.values(replay(), second)
end

function tests.test_bad_weights_and_counts()
  for _, row in ipairs { { 1, -1, 1 }, { 1, 0 / 0, 1 }, { 1, math.huge, 1 }, { 0, 0, 0 } } do
    for _, call in ipairs { { 1 }, { 2 }, { 2, REPLACE } } do
      expect.error(function()
        lf.tensor({ { 1, 1, 1 }, row }):multinomial(table.unpack(call))
      end, "must be finite and not negative")
    end
  end
  for n, message in pairs {
    [2] = "one for each draw",
    [4] = "cannot draw 4 of 3 without {replacement = true}",
    [0.5] = "must be a positive integer, not 0.5",
  } do
    expect.error(function()
      lf.tensor({ 0, 1, 0 }):multinomial(n)
    end, message)
  end
end

return tests
