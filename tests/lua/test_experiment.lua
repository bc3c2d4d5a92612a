-- bench, experiment, grid and tune. tests/python/test_reports.py has what needs a command line.
local expect = require "support.expect"
local experiments = require "support.experiments"
local files = require "support.files"
local lf = require "lunafuse"
local lu = require "luaunit"

local model, run = experiments.model, experiments.run
local FIXTURES = files.in_repository "tests/fixtures/"

local tests = {}

local function zeros(x)
  return lf.zeros { #x, 17 }
end

local function repeated(times)
  return function(x, w)
    for _ = 2, times do
      model(x, w)
    end
    return model(x, w)
  end
end

function tests.test_bench_gives_a_median_within_its_spread()
  for _, options in ipairs { {}, { cold = true }, { cold = false }, { host = true } } do
    local calls = 0
    options.args = { lf.ones { 8 }, nil, 2, n = 3 }
    local timing = lf.bench(function(t, _, step)
      calls = calls + 1
      return t + step
    end, options)
    lu.assertTrue(calls > 5 and timing.samples > 5)
    lu.assertTrue(0 < timing.low and timing.low <= timing.seconds and timing.seconds <= timing.high)
  end
end

function tests.test_bench_takes_functions_that_read_values_replay_or_raise()
  local x = lf.ones { 8 }
  lu.assertTrue(lf.bench(function()
    return x:sum():item()
  end).seconds > 0)
  lu.assertTrue(lf.bench(lf.capture(lf.exp, x)).seconds > 0)
  expect.error(function()
    lf.bench(error, { args = { "no luck" } })
  end, "no luck")
  expect.error(
    lf.fuse(function()
      lf.bench(print)
    end),
    "inside a fused function"
  )
  lu.assertEquals(x:sum():item(), 8)
end

function tests.test_rows_have_ranks_speedups_and_rates()
  local rows, ok, text = run {
    candidates = { once = model, often = repeated(3), zeros = zeros },
    baseline = { "often", "once" },
  }
  local once, often = rows.once, rows.often
  lu.assertEquals({ ok, math.min(once.rank, often.rank), rows.zeros.rank }, { false, 1, nil })
  lu.assertEquals({ often.speedup, once.speedup }, { 1, often.seconds / once.seconds })
  lu.assertEquals(often.speedups, { often = 1, once = once.seconds / often.seconds })
  lu.assertEquals({ once.flops, once.bytes }, { 2 * 33 * 64 * 17, 4 * (50 * 64 + 33 * 17) })
  lu.assertEquals(once.case, { m = 33 })
  lu.assertStrContains(text, "vs often  vs once.*%-  zeros.*NOT OK", true)
  lu.assertNotStrContains(text, "\27")
end

function tests.test_ok_needs_passes_or_expected_verdicts()
  local candidates = { honest = model, zeros = zeros }
  lu.assertTrue(select(2, run { candidates = candidates, expect = { zeros = "fail" } }))
  lu.assertFalse(select(2, run { candidates = candidates, expect = { zeros = "error" } }))
end

function tests.test_inconclusive_rows_have_times_but_no_rank_or_speedup()
  local rows, ok = run { candidates = { a = zeros, b = zeros }, reference = zeros, baseline = "a" }
  lu.assertEquals({ ok, rows.b.verdict, rows.b.rank, rows.b.speedup }, { false, "inconclusive" })
  lu.assertTrue(rows.b.seconds > 0)
end

-- A limit makes the runtime collect garbage before it gives up, so the peak is read too.
function tests.test_a_map_needs_under_six_times_its_input_and_one_too_large_gives_error_rows()
  local SIZE = 1 << 22
  local function shift(x)
    return x + 1
  end
  local _ <close> = setmetatable({}, {
    __close = function()
      lf.set_memory_limit()
    end,
  })
  collectgarbage()
  lf.set_memory_limit(lf.memory().live + 8 * 4 * SIZE)
  local function verdicts(sizes)
    local _, result = experiments.quietly(lf.experiment, {
      name = "map",
      cases = lf.grid { n = sizes },
      inputs = function(c)
        return lf.randn { c.n }
      end,
      reference = shift,
      candidates = { a = shift, b = shift, wrong = lf.exp },
    })
    local list = {}
    for i, row in ipairs(result.rows) do
      list[i] = row.verdict
    end
    return table.concat(list, " "), result.rows
  end
  local earlier_peak = lf.memory().peak
  lu.assertEquals((verdicts { SIZE }), "pass pass fail")
  lu.assertTrue(lf.memory().peak <= math.max(6 * 4 * SIZE, earlier_peak))
  local all, rows = verdicts { 2 * SIZE, 16 * SIZE, 100 }
  lu.assertEquals(all, ("error "):rep(6) .. "pass pass fail")
  lu.assertStrContains(rows[1].reason, "the case does not fit: out of memory")
end

function tests.test_the_scripts_random_numbers_are_left_alone()
  lf.seed(5)
  local expected = lf.rand({ 8 }):totable()
  lf.seed(5)
  run { candidates = { honest = model } }
  pcall(run, { candidates = { honest = model }, reference = error })
  expect.values(lf.rand { 8 }, expected)
end

function tests.test_bad_descriptions_are_errors()
  for message, changes in pairs {
    ["unknown option 'canidates'"] = { canidates = {} },
    ["candidates is empty"] = { candidates = {} },
    ["not 'a' to 3"] = { candidates = { a = 3 } },
    ["cases is empty"] = { cases = {} },
    ["cases must be a list of tables, but has 'm' = 3"] = { cases = { m = 3 } },
    ["the baseline 'b' is not a candidate"] = { baseline = "b" },
    ["expect names 'b'"] = { expect = { b = "fail" } },
    ["expect has 'failed'"] = { expect = { a = "failed" } },
    ["precision names 'b'"] = { precision = { b = "tf32" } },
    ["precision has 'fp8'"] = { precision = { a = "fp8" } },
    ["writes must be a list of numbers"] = { writes = { y = true } },
    ["from 1 and each once, but has 0"] = { writes = { 0 } },
    ["writes names input 3, but inputs returns no tensor"] = { writes = { 3 } },
    ["returns no tensor and changes none"] = { reference = function() end },
    ["timeout must be a positive"] = { timeout = 0 },
    ["max_slowdown is a ratio"] = { max_slowdown = 0.1 },
    ["needs the key 'previous'"] = { max_slowdown = 2 },
    ["previous: /no/such.json: No such file"] = { previous = "/no/such.json" },
    ["has no results of an experiment named 'test'"] = { previous = FIXTURES .. "report-v1.json" },
    ["each result of the reference must be a tensor"] = {
      reference = function()
        return 1
      end,
    },
  } do
    changes.candidates = changes.candidates or { a = model }
    expect.error(function()
      run(changes)
    end, "experiment: ", message)
  end
end

function tests.test_an_error_in_flops_is_the_scripts_and_no_candidates()
  local function run_counting(flops)
    return run { candidates = { a = model }, flops = flops }
  end
  lu.assertErrorMsgContains("field 'n'", run_counting, function(c)
    return c.m * c.n
  end)
  lu.assertErrorMsgContains("experiment: flops must return a number", run_counting, tostring)
  lu.assertEquals(run_counting(function(c)
    return 2 * c.m
  end).a.flops, 66)
end

function tests.test_a_reference_with_weights_of_its_own_is_told_about_f64()
  local w = lf.randn { 17, 64 }
  local function layer(x)
    return model(x, w)
  end
  expect.error(function()
    run { candidates = { a = layer }, reference = layer }
  end, "linear: dtypes differ", "inputs widened to f64")
end

function tests.test_grid_is_every_combination_in_a_fixed_order()
  lu.assertEquals(
    lf.grid { n = { 1, 2 }, m = { "a", false } },
    { { m = "a", n = 1 }, { m = "a", n = 2 }, { m = false, n = 1 }, { m = false, n = 2 } }
  )
  expect.error(function()
    lf.grid { m = 3 }
  end, "grid: ", "'m' has 3")
  expect.error(function()
    lf.grid { m = {} }
  end, "'m' has none")
end

local function tune(changes)
  local _, best, result = experiments.quietly(lf.tune, experiments.spec(changes))
  return best, result
end

function tests.test_tune_chooses_among_those_that_are_right()
  local function build(p)
    assert(p.times >= 0, "does not compile")
    return p.times == 0 and zeros or repeated(p.times)
  end
  local best, result = tune { params = { times = { 1, -1 } }, build = build, retune = true }
  lu.assertEquals({ best, result.ok, result.rows[2].verdict }, { { times = 1 }, true, "error" })
  lu.assertStrContains(result.rows[2].reason, "does not compile")
  best, result = tune { params = { times = { 0, 2 } }, build = build }
  lu.assertEquals({ best, result.ok }, { { times = 2 }, false })
  best, result = tune { params = { times = { -1 } }, build = build }
  lu.assertEquals({ best, result.ok }, { nil, false })
end

function tests.test_a_build_that_returns_nil_is_left_out()
  local function build(p)
    return p.n % 2 == 0 and (p.n == 4 and model or zeros) or nil
  end
  local best, result = tune { params = { n = { 1, 2, 3, 4 } }, build = build }
  lu.assertEquals({ best, #result.rows }, { { n = 4 }, 2 })
  expect.error(function()
    tune { params = { n = { 1 } }, build = build }
  end, "build returned nil for every combination")
end

function tests.test_builds_join_the_candidates()
  local rows = experiments.run {
    candidates = { given = model },
    builds = {
      built = function()
        return model
      end,
      broken = function()
        error "does not compile"
      end,
      absent = function() end,
    },
  }
  lu.assertEquals({ rows.given.verdict, rows.built.verdict, rows.absent }, { "pass", "pass" })
  lu.assertEquals(rows.broken.verdict, "error")
  lu.assertStrContains(rows.broken.reason, "does not compile")
end

function tests.test_tune_keeps_times_but_never_verdicts()
  local f, case = model, { m = 33, unlike_earlier_runs = math.random(0) }
  local function first_row(retune)
    local spec = {
      cases = { case },
      params = { p = { 1 } },
      build = function()
        return f
      end,
      retune = retune,
    }
    return select(2, tune(spec)).rows[1]
  end
  local measured, again = first_row(true), first_row(false)
  lu.assertEquals({ measured.kept, again.kept }, { nil, true })
  lu.assertAlmostEquals(again.seconds, measured.seconds, 1e-12)
  f = lf.fuse(model)
  first_row(true)
  f = lf.fuse(function(x, w)
    return model(x, w) * 1
  end)
  lu.assertNil(first_row(false).kept)
  f = repeated(2)
  lu.assertNil(first_row(false).kept)
  f = function(x, w)
    return model(x, w:t():t()):narrow(1, 1, 1)
  end
  lu.assertEquals(first_row(false).verdict, "fail")
end

return tests
