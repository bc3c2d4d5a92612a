-- check, compare, bench and experiment.
local expect = require "support.expect"
local lf = require "lunafuse"
local lu = require "luaunit"

local tests = {}

local function quietly(spec)
  local loud, lines = print, {}
  rawset(_G, "print", function(text) lines[#lines + 1] = text end)
  local ok, result = pcall(lf.experiment, spec)
  rawset(_G, "print", loud)
  assert(ok, result)
  local rows = {}
  for _, row in ipairs(result.rows) do
    rows[row.candidate] = row
  end
  return result.ok, rows, table.concat(lines, "\n")
end

local function model(x, w)
  return lf.relu((lf.linear(x, w) - 2) * 1.5)
end

local function spec_with(candidates, scale)
  return {
    name = "test",
    cases = { { m = 32 } },
    inputs = function(c) return lf.randn { c.m, 64 }, lf.randn { 16, 64 } * scale end,
    reference = model,
    candidates = candidates,
  }
end

local function zeros(x)
  return lf.zeros { #x, 16 }
end

function tests.test_the_tolerance_scales_with_the_output()
  lu.assertFalse((lf.compare(lf.zeros { 1, 1 }, lf.tensor { { 1e-6 } })))
  lu.assertTrue((lf.compare(lf.tensor { 1e6 + 1, 0.01 }, { 1e6, 0 })))
  lu.assertFalse((lf.compare(lf.tensor({ 1 + 1e-9 }, { dtype = "f64" }), { 1 })))
  lu.assertTrue((lf.compare(lf.tensor { 1.1 }, { 1 }, { rtol = 0, atol = 0.2 })))
end

function tests.test_special_values_shapes_and_integers_must_match()
  local special = { 0 / 0, 1 / 0, 1 }
  lu.assertTrue((lf.compare(lf.tensor(special), special)))
  for _, other in ipairs { { 0, 1 / 0, 1 }, { 0 / 0, -1 / 0, 1 }, { 0 / 0, 1 / 0, 0 / 0 }, { special } } do
    lu.assertFalse((lf.compare(lf.tensor(other), special)))
  end
  local large = lf.arange(1 << 60, 1 << 60)
  lu.assertFalse((lf.compare(large + 1, large)))
end

function tests.test_check_says_where()
  expect.error(function()
    lf.check(lf.tensor { { 1, 2 }, { 5, 4.5 } }, { { 1, 2 }, { 3, 4 } })
  end, "check: 2 of 4 elements differ; the worst, at [2, 1], is 5.0 and should be 3.0")
end

function tests.test_bench_gives_a_median_within_its_spread()
  local calls, x = 0, lf.ones { 8 }
  local timing = lf.bench(function(t) calls = calls + 1 return t + 1 end, { args = { x } })
  lu.assertTrue(calls > 5 and 0 < timing.low and timing.low <= timing.seconds and timing.seconds <= timing.high)
end

function tests.test_verdicts()
  local spec = spec_with({
    eager = model,
    fused = lf.fuse(model),
    zeros = zeros,
    rounded = function(x, w) return model(x:to("f16"):to "f32", w) end,
    narrow = function(x, w) return model(x, w):to "f16" end,
    broken = function() error "no luck" end,
  }, 1)
  spec.baseline = "eager"
  local ok, rows, text = quietly(spec)
  lu.assertFalse(ok)
  for name, verdict in pairs { eager = "pass", fused = "pass", zeros = "fail", rounded = "fail", narrow = "fail", broken = "error" } do
    lu.assertEquals(rows[name].verdict, verdict, name)
    lu.assertEquals(rows[name].seconds ~= nil, verdict == "pass")
  end
  lu.assertEquals(rows.eager.speedup, 1)
  lu.assertStrContains(text, "no luck")
  spec.expect = { zeros = "fail", rounded = "fail", narrow = "fail", broken = "error" }
  lu.assertTrue((quietly(spec)))
end

function tests.test_zeros_never_pass_where_the_answer_is_zeros()
  local ok, rows = quietly(spec_with({ zeros = zeros, honest = model }, 1e-3))
  lu.assertEquals({ ok, rows.zeros.verdict, rows.honest.verdict }, { false, "inconclusive", "inconclusive" })
end

function tests.test_a_misspelt_key_is_an_error()
  expect.error(function() lf.experiment { name = "x", canidates = {} } end, "experiment: unknown option 'canidates'")
end

return tests
