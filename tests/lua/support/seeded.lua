-- For tests that choose at random. LUNAFUSE_TEST_SEED and LUNAFUSE_TEST_CALLS make them go further.
local lf = require "lunafuse"

local seeded = { SEED = tonumber(os.getenv "LUNAFUSE_TEST_SEED") or 1 }

-- A GPU compiles a kernel for most calls, so it gets fewer.
function seeded.calls(on_cpu, on_gpu)
  return tonumber(os.getenv "LUNAFUSE_TEST_CALLS") or lf.device() ~= "cpu" and on_gpu or on_cpu
end

function seeded.pick(list)
  return list[math.random(#list)]
end

function seeded.one_in(n)
  return math.random(n) == 1
end

-- Calls `element` from 1 to `count` in order, so that a seed fixes what each call draws.
function seeded.list_of(count, element)
  local list = {}
  for i = 1, count do
    list[i] = element(i)
  end
  return list
end

return seeded
