-- flip, roll, pad, unfold and steps in ranges, and how they and cat fuse into their readers.
local expect = require "support.expect"
local lf = require "lunafuse"
local lu = require "luaunit"

local tests = {}

local function counting(shape, dtype)
  local count = 1
  for _, size in ipairs(shape) do count = count * size end
  return lf.arange(1, count):reshape(shape):to(dtype or "f32")
end

local function table_of(rows, columns, element)
  local all = {}
  for i = 1, rows do
    all[i] = {}
    for j = 1, columns do all[i][j] = element(i, j) end
  end
  return all
end

local function expect_steps(count, expected, f, ...)
  lu.assertEquals(#lf.explain(f, ...), count)
  expect.values(lf.fuse(f)(...), expected)
  expect.values(f(...), expected)
end

function tests.test_values()
  local x = lf.arange(1, 4)
  expect.values(x:flip(1), { 4, 3, 2, 1 })
  expect.values(counting { 2, 2 }:flip { 1, -1 }, { { 4, 3 }, { 2, 1 } })
  expect.values(x:roll(1, -1), { 2, 3, 4, 1 })
  expect.values(x:roll(-1, 9), { 4, 1, 2, 3 })
  expect.values(x:roll(1, math.mininteger), { 1, 2, 3, 4 })
  expect.values(x:pad(1, 1, 2, { value = -7 }), { -7, 1, 2, 3, 4, -7, -7 })
  expect.values(x:pad(1, -1, 1), { 2, 3, 4, 0 })
  expect.values(x:pad(1, 3, 2, { mode = "reflect" }), { 4, 3, 2, 1, 2, 3, 4, 3, 2 })
  expect.values(x:pad(1, -3, 2, { mode = "reflect" }), { 4, 3, 2 })
  expect.values(x:pad(1, 1, 5, { mode = "replicate" }), { 1, 1, 2, 3, 4, 4, 4, 4, 4, 4 })
  expect.values(x:pad(1, 4, 1, { mode = "circular" }), { 1, 2, 3, 4, 1, 2, 3, 4, 1 })
  expect.values(x:gt(1):pad(1, 1, 0, { value = true }), { true, false, true, true, true })
  expect.values(x:unfold(1, 2, 1), { { 1, 2 }, { 2, 3 }, { 3, 4 } })
  expect.values(x[{ { 1, -1, 3 } }], { 1, 4 })
  expect.values(x[{ { 2, 4, math.maxinteger } }], { 2 })
end

-- Each gives a rearrangement of a dimension of n, its length, and where element i comes from.
local REARRANGEMENTS = {
  function(n) return { lf.flip }, n, function(i) return n + 1 - i end end,
  function(n, a) return { lf.roll, a }, n, function(i) return (i - a - 1) % n + 1 end end,
  function(n, a, b)
    return { lf.pad, a, b, { value = -2 } }, a + n + b, function(i) return i > a and i - a end
  end,
  function(n, a, b)
    return { lf.pad, a, b, { mode = "replicate" } }, a + n + b,
      function(i) return math.min(math.max(i - a, 1), n) end
  end,
  function(n, a, b)
    return { lf.pad, a, b, { mode = "reflect" } }, a + n + b,
      function(i) return n - math.abs(n - 1 - math.abs(i - a - 1)) end
  end,
  function(n, a, b)
    return { lf.pad, a, b, { mode = "circular" } }, a + n + b,
      function(i) return (i - a - 1) % n + 1 end
  end,
}

-- The same by `index`, which shares nothing with them.
local function rearrange_at_random(t, d)
  local n = t:size(d)
  local call, length, source = REARRANGEMENTS[math.random(#REARRANGEMENTS)](
    n, math.random(0, math.min(n - 1, 9)), math.random(0, math.min(n - 1, 9)))
  local ids, shape = {}, t:shape()
  for i = 1, length do ids[i] = math.min(source(i) or n + 1, n + 1) end
  shape[d] = 1
  local expected = lf.cat({ t, lf.full(shape, -2, { dtype = t:dtype() }) }, d):index(d, ids)
  return function(u) return call[1](u, d, table.unpack(call, 2)) end, expected
end

function tests.test_rearrangements_in_a_row_match_indexing()
  local shapes = { { 70, 290 }, { 3, 9000 }, { 2100, 5 }, { 6, 7 }, { 20, 17, 33 } }
  local readers = {
    function(t) return t end,
    function(t) return t:t() * 2 end,
    function(t) return t:unfold(-1, 3, 2):max(-1) end,
    function(t) return t:unfold(1, 2, 1):unfold(2, 3, 1):to("f32"):sum { -2, -1 } end,
  }
  math.randomseed(1)
  for round = 1, lf.device() == "cpu" and 200 or 12 do
    local dtype = ({ "f32", "bf16", "i8", "f64" })[math.random(4)]
    local x = lf.randint(shapes[math.random(#shapes)], 1, 60):to(dtype)
    if round % 3 == 0 then x = x:t():contiguous():t() end
    local expected, calls, reader = x, {}, readers[math.random(#readers)]
    for i = 1, math.random(3) do
      calls[i], expected = rearrange_at_random(expected, math.random(x:dim()))
    end
    local function all(t)
      for _, call in ipairs(calls) do t = call(round % 2 == 0 and t:abs():minimum(t) or t) end
      return reader(t)
    end
    lu.assertTrue(lf.fuse(all)(x):eq(reader(expected)):all(), "round " .. round)
    lu.assertTrue(all(x):eq(reader(expected)):all(), "round " .. round)
  end
end

function tests.test_results_are_copies_but_windows_and_ranges_are_views()
  local x = lf.arange(1, 6)
  for _, copy in ipairs { x:roll(1, 0), x:pad(1, 0, 0), x:flip {}, x[{ { 1 } }]:flip(1) } do
    copy:fill(0)
  end
  x[{ { 2, 6, 2 } }] = 0
  x:unfold(1, 1, 4):fill(9)
  expect.values(x, { 9, 0, 3, 0, 9, 0 })
  expect.error(function() x:unfold(1, 2, 1):fill(0) end, "share memory")
end

function tests.test_empty_tensors_and_eight_dimensions()
  local empty = lf.zeros { 0, 2 }
  lu.assertEquals({ empty:flip(1):shape(), empty:roll(1, 3):shape() }, { { 0, 2 }, { 0, 2 } })
  expect.values(empty:pad(1, 1, 0, { value = 5 }), { { 5, 5 } })
  local x = counting { 2, 1, 1, 2, 1, 1, 1, 2 }
  local flipped = lf.fuse(function()
    return x:flip { 1, 4, 8 } + x:squeeze(2):roll(7, 1):unsqueeze(2)
  end)
  expect.values(flipped():reshape { 8 }, { 10, 8, 10, 8, 10, 8, 10, 8 })
end

function tests.test_wrong_arguments()
  local x = lf.arange(1, 3)
  for text, f in pairs {
    ["at most 2, not 3"] = function() x:pad(1, 3, 0, { mode = "reflect" }) end,
    ["at most 3, not 4"] = function() x:pad(1, 0, 4, { mode = "circular" }) end,
    ["at most 0, not 1"] = function() lf.zeros { 0 }:pad(1, 1, 0, { mode = "replicate" }) end,
    ["cannot pad dimension 1 of [3] by -2 and -2"] = function() x:pad(1, -2, -2) end,
    ["cannot pad dimension 1"] = function() x:pad(1, math.maxinteger, 1) end,
    ["takes no value"] = function() x:pad(1, 1, 1, { mode = "reflect", value = 1 }) end,
    ["300 does not fit in u8"] = function() x:to "u8":pad(1, 1, 1, { value = 300 }) end,
    ["windows of 4"] = function() x:unfold(1, 4, 1) end,
    ["t:flip(d)"] = function() return x[{ { 3, 1, -1 } }] end,
  } do
    expect.error(f, text)
  end
end

function tests.test_a_periodic_stencil_is_one_step()
  for _, shape in ipairs { { 5, 7 }, { 40, 64 }, { 3, 1100 } } do
    local rows, columns = table.unpack(shape)
    local function at(i, j) return (i - 1) % rows * columns + (j - 1) % columns + 1 end
    local expected = table_of(rows, columns, function(i, j)
      local sum = 0
      for n = 0, 8 do sum = sum + (n + 1) * at(i - (n // 3 - 1), j - (n % 3 - 1)) end
      return sum
    end)
    expect_steps(1, expected, function(u)
      local sum = 0
      for n = 0, 8 do sum = sum + (n + 1) * u:roll(1, n // 3 - 1):roll(2, n % 3 - 1) end
      return sum
    end, counting(shape))
  end
end

function tests.test_a_padded_stencil_and_its_sum_are_one_step()
  local function at(i, j)
    return (i < 1 or i > 6 or j < 1 or j > 32) and 0 or 2 * ((i - 1) * 32 + j)
  end
  local expected = table_of(1, 6, function(_, i)
    local sum = 0
    for j = 1, 32 do sum = sum + at(i - 1, j) + at(i + 1, j) + at(i, j - 1) + at(i, j + 1) end
    return sum
  end)[1]
  expect_steps(1, expected, function(u)
    local p = (u * 2):pad(1, 1, 1):pad(2, 1, 1)
    local function part(i, j) return p:narrow(1, i, 6):narrow(2, j, 32) end
    return (part(1, 2) + part(3, 2) + part(2, 1) + part(2, 3)):sum(2)
  end, counting { 6, 32 })
end

function tests.test_a_rotary_embedding_is_one_step()
  local x, angle = counting { 3, 16 }, counting { 16 }
  local expected = table_of(3, 16, function(i, j)
    local first = (i - 1) * 16
    return 2 * (first + j) + j * (j <= 8 and -(first + j + 8) or first + j - 8)
  end)
  expect_steps(1, expected, function()
    return x * 2 + lf.cat({ -x[{ {}, { 9, 16 } }], x[{ {}, { 1, 8 } }] }, 2) * angle
  end)
  expect_steps(1, table_of(3, 16, function(i, j)
    return j % 2 == 1 and -((i - 1) * 16 + j + 1) or (i - 1) * 16 + j - 1
  end), function()
    return lf.stack({ -x[{ {}, { 2, 16, 2 } }], x[{ {}, { 1, 16, 2 } }] }, 3):reshape { 3, 16 }
  end)
end

function tests.test_a_stencil_in_a_loop_takes_a_step_a_turn_at_most()
  local function turns(u)
    for _ = 1, 20 do
      u = (u:roll(1, 1) + u:roll(1, -1) + u:roll(2, 1) + u:roll(2, -1) + u) & 1023
    end
    return u
  end
  local u = counting({ 9, 8 }, "i32")
  lu.assertTrue(#lf.explain(turns, u) <= 20)
  expect.values(lf.fuse(turns)(u), turns(u):totable())
end

function tests.test_a_write_of_a_shifted_tensor_to_itself()
  local x = counting { 3000 }
  lf.fuse(function() x:copy(x:roll(1, 1)) x:copy(x:flip(1)) end)()
  expect.values(x, table_of(1, 3000, function(_, j) return j == 3000 and 3000 or 3000 - j end)[1])
end

function tests.test_more_than_2_to_the_31_elements()
  local n = (1 << 31) + 5
  local ones = lf.ones({ 1 }, { dtype = "u8" }):expand { n }
  local ends = lf.fuse(function()
    local far = lf.arange(1, n):roll(1, 3):flip(1) * ones:pad(1, -1, 1)
    return lf.cat { far[{ { 1, 2 } }], far[{ { -4, -1 } }] }
  end)
  expect.values(ends(), { n - 3, n - 4, 1, n, n - 1, 0 })
end

return tests
