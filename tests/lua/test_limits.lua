-- What lies at and past the limits that docs/limits.md states.
local expect = require "support.expect"
local lf = require "lunafuse"
local lu = require "luaunit"

local tests = {}

local function nested(depth)
  local value = 1
  for _ = 1, depth do
    value = { value }
  end
  return value
end

function tests.test_nesting()
  lu.assertEquals(lf.tensor(nested(8)):dim(), 8)
  local cycle = {}
  cycle[1] = cycle
  for _, values in ipairs { nested(9), nested(100000), cycle } do
    expect.error(function()
      lf.tensor(values)
    end, "nested more than 8 deep")
  end
end

function tests.test_shared_rows_cannot_claim_more_than_memory()
  local rows = 1
  for _ = 1, 8 do
    local row = {}
    for i = 1, 100 do
      row[i] = rows
    end
    rows = row
  end
  expect.error(function()
    lf.tensor(rows)
  end, "tensor: out of memory")
end

function tests.test_results_may_be_nested_to_any_depth()
  local inner
  lf.fuse(function()
    inner = { lf.ones { 1 } + 1 }
    local outer = inner
    for _ = 1, 100000 do
      outer = { outer }
    end
    return outer
  end)()
  expect.values(inner[1], { 2 })
end

function tests.test_a_graph_has_no_greatest_length_or_width()
  local x = lf.ones { 1 }
  local long, wide = lf.fuse(function()
    local chain, terms = x, {}
    for i = 1, 1 << 14 do
      chain, terms[i] = chain + x, x * 2
    end
    for i = 1, 2 * #terms - 3, 2 do
      terms[#terms + 1] = terms[i] + terms[i + 1]
    end
    return chain, terms[#terms]
  end)()
  lu.assertEquals({ long:item(), wide:item() }, { (1 << 14) + 1, 1 << 15 })
end

function tests.test_printing_a_huge_view_reads_only_its_edges()
  local text = tostring(lf.ones({ 1 }):expand { 100, 100, 100, 100, 100, 100, 100, 100 })
  lu.assertTrue(#text < 20000 and text:find("...", 1, true) ~= nil)
end

return tests
