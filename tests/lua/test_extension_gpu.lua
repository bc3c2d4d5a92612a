-- Extensions' work on the GPU: its order, its time and its capture.
local expect = require "support.expect"
local experiments = require "support.experiments"
local extensions = require "support.extensions"
local formula = require "support.formula"
local lf = require "lunafuse"
local lu = require "luaunit"

local WAYS = {
  "default",
  "current",
  "per thread",
  "pool",
  "thread",
  "synchronized",
  "side",
  "blocking",
  "mixed",
  "scratch",
  "constant",
  "cooperative",
  "configured",
}
local LONG = 2000000 -- cycles: over half a millisecond on any GPU
local TRIPLE = {
  inputs = function()
    return lf.randn { 1000 }
  end,
  reference = function(x)
    return x * 3
  end,
}

local tests = {}

local function on_gpu(name, spec)
  formula.skip_without_gpu()
  return extensions.load(name, spec)
end

local function counting(factor)
  local values = {}
  for i = 1, 1000 do
    values[i] = factor * i
  end
  return values
end

function tests.test_a_launch_with_no_gpu_is_refused()
  local e, x = extensions.load "device", lf.ones({ 4 }, { device = "cpu" })
  local reason = lf.device() == "cpu" and "it needs a GPU" or "its tensors are on the cpu"
  for _, how in ipairs { "default", "side", "constant", "cooperative" } do
    expect.error(function()
      e.triple(x, how)
    end, reason)
  end
end

function tests.test_work_is_in_order_whichever_stream_it_names()
  local triple = on_gpu("device").triple
  for _, how in ipairs { "reading", table.unpack(WAYS) } do
    expect.plain_and_fused(function(x)
      local y = triple(triple(x * 2, "default", LONG), how, LONG)
      x:fill(0)
      return y * 2
    end, function(f)
      expect.values(f(lf.tensor(counting(1.0))), counting(36))
    end)
  end
end

function tests.test_work_is_captured_whichever_stream_it_names()
  local triple = on_gpu("device").triple
  for _, how in ipairs(WAYS) do
    local x = lf.zeros { 1000 }
    local replay = lf.capture(function(t)
      return triple(triple(t * 2, how, LONG), how) * 2
    end, x)
    for factor = 1, 2 do
      x:copy(lf.tensor(counting(factor + 0.0)))
      expect.values(replay(), counting(36 * factor))
    end
  end
  expect.error(function()
    lf.capture(triple, lf.ones { 4 }, "reading")
  end, "cannot capture host code that copies from the GPU")
  expect.values(triple(lf.ones { 2 }, "side"), { 3, 3 })
end

function tests.test_work_is_checked_timed_and_profiled()
  local e, entries = on_gpu "device", {}
  local function way(how, verdict, reason)
    entries[how] = {
      function(x)
        return e.triple(x, how, LONG)
      end,
      verdict,
      reason,
    }
  end
  for _, how in ipairs { "default", "side", "pool", "thread", "blocking", "reading" } do
    way(how, "pass")
  end
  way("overrun", "fail", "writes outside")
  way("unwritten", "fail")
  way("bad launch", "error", "CUDA error: invalid")
  local rows = experiments.expect_verdicts(entries, TRIPLE)
  for how, row in pairs(rows) do
    lu.assertTrue(row.verdict ~= "pass" or row.seconds > 5e-4, how .. " hides its work")
  end
  local kernel = rows.side.kernels[#rows.side.kernels]
  lu.assertEquals({ kernel.name, kernel.grid[1], kernel.block[1] }, { "scale", 4, 256 })
end

function tests.test_a_plain_launcher_that_waits_is_captured()
  local solve, x, y = on_gpu("device").solve, lf.ones { 2 }, lf.zeros { 2 }
  local replay = lf.capture(solve, x, y, 2)
  expect.values(y, { 0, 0 })
  replay(lf.tensor { 2.0, 3.0 }, y, 2)
  expect.values(y, { 6, 9 })
end

function tests.test_cublas_cub_thrust_and_tensor_maps()
  local e =
    on_gpu("libraries", { functions = { "multiply", "total", "sort", "encode_tensor_map" } })
  local a, sum = lf.tensor { { 1.0, 2.0 }, { 3.0, 4.0 } }, lf.zeros { 1 }
  for _, aside in ipairs { false, true } do
    local function f(m)
      local c = lf.empty { 2, 2 }
      e.multiply(m * 2, m, c, 2, aside)
      e.total(c, sum, 4)
      return c + sum
    end
    expect.values(f(a), { { 122, 128 }, { 138, 152 } })
    expect.values(lf.capture(f, lf.zeros { 2, 2 })(a), { { 122, 128 }, { 138, 152 } })
  end
  local x = lf.tensor { 3.0, 1.0, 4.0, 2.0 }
  e.sort(x, 4)
  expect.values(x, { 1, 2, 3, 4 })
  lu.assertEquals(e.encode_tensor_map(x, 4), 0)
end

function tests.test_work_that_is_not_intercepted_is_waited_for()
  local solve = on_gpu("foreign", { functions = { "solve" } }).solve
  local function f(x)
    local y = lf.empty { #x }
    solve(x + 0, y, #x, LONG)
    return y
  end
  local rows = experiments.expect_verdicts({ driver = { f, "pass" } }, TRIPLE)
  lu.assertTrue(rows.driver.seconds > 5e-4, "it hides its work")
  expect.error(function()
    lf.capture(f, lf.ones { 4 })
  end, "cannot capture an extension that uses cu")
end

return tests
