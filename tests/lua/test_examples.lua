local files = require "support.files"
local lu = require "luaunit"

local EXAMPLES = files.in_repository "scripts/examples/"

local function output_of(name)
  local lines = {}
  local scope = setmetatable({}, { __index = _G })
  function scope.print(line) lines[#lines + 1] = line end
  assert(loadfile(EXAMPLES .. name, "t", scope))()
  return table.concat(lines, "\n")
end

local function numbers_in(text, pattern)
  local numbers = {}
  for number in text:gmatch(pattern) do numbers[#numbers + 1] = assert(tonumber(number), text) end
  return numbers
end

local tests = {}

function tests.test_the_network_learns_the_spirals()
  local output = output_of "two_layer_network.lua"
  local losses = numbers_in(output, "loss (%S+)")
  lu.assertTrue(losses[1] > 1 and losses[#losses] < 0.03, output)
  lu.assertTrue(numbers_in(output, "accuracy on new points: (%S+)%%")[1] > 98, output)
end

function tests.test_kmeans_converges_on_the_true_centres()
  local output = output_of "kmeans.lua"
  local spreads, changes = numbers_in(output, "distance (%S+),"), numbers_in(output, "(%d+) points")
  for round = 2, #spreads do lu.assertTrue(spreads[round] <= spreads[round - 1], output) end
  lu.assertEquals(changes[#changes], 0, output)
  -- What remains is the noise: a variance of 1 in each of 16 dimensions.
  lu.assertAlmostEquals(spreads[#spreads], 16, 0.3, output)
  lu.assertTrue(numbers_in(output, "within (%S+)")[1] < 0.2, output)
end

return tests
