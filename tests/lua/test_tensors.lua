-- Creating and inspecting tensors, dtypes and promotion, views, indexing, copies and printing.
local expect = require "support.expect"
local lf = require "lunafuse"
local lu = require "luaunit"

local tests = {}

local function typed(dtype, values)
  return lf.tensor(values, { dtype = dtype })
end

local function matrix()
  return lf.tensor { { 1, 2, 3 }, { 4, 5, 6 } }
end

function tests.test_creation()
  expect.values(lf.zeros { 2, 2 }, { { 0, 0 }, { 0, 0 } })
  expect.values(lf.ones({ 2 }, { dtype = "bool" }), { true, true })
  expect.values(lf.full({ 2 }, 2.5), { 2.5, 2.5 })
  expect.values(lf.eye(2), { { 1, 0 }, { 0, 1 } })
  expect.values(lf.tensor(3), 3)
  lu.assertEquals(lf.tensor({ 1, 2 }):dtype(), "f32")
  lu.assertEquals(lf.tensor({ true }):dtype(), "bool")
  lu.assertEquals(lf.empty({ 2, 0, 3 }):shape(), { 2, 0, 3 })
  lu.assertEquals(lf.tensor({ {}, {} }):shape(), { 2, 0 })
  lu.assertEquals(typed("i64", { math.maxinteger }):item(), math.maxinteger)
end

function tests.test_arange_includes_its_end()
  expect.values(lf.arange(1, 4), { 1, 2, 3, 4 })
  expect.values(lf.arange(0, 256, 100, { dtype = "u8" }), { 0, 100, 200 })
  expect.values(lf.arange(5, 0, -2), { 5, 3, 1 })
  expect.values(lf.arange(0, 0.3, 0.1, { dtype = "f64" }), { 0, 0.1, 0.2, 0.3 }, 1e-15)
  expect.values(lf.arange(1 << 60, (1 << 60) + 1), { 1 << 60, (1 << 60) + 1 })
  lu.assertEquals({ #lf.arange(1, 0), #lf.arange(1, 0, 2), #lf.arange(0.5, 0) }, { 0, 0, 0 })
  lu.assertEquals({ lf.arange(1, 2):dtype(), lf.arange(1, 2.0):dtype() }, { "i64", "f32" })
end

function tests.test_inspection()
  local t = matrix():t()
  lu.assertEquals(
    { #t, t:size(-1), t:stride(1), t:stride(2), t:dim(), t:numel() },
    { 3, 2, 1, 3, 2, 6 }
  )
  lu.assertEquals(t:device(), lf.device())
  lu.assertEquals(math.type(lf.arange(1, 1):item()), "integer")
  lu.assertFalse(t == t:clone())
end

function tests.test_promotion_follows_pytorch()
  for _, row in ipairs {
    { "u8", "i32", "i32" },
    { "bool", "u8", "u8" },
    { "i64", "f16", "f16" },
    { "f16", "bf16", "f32" },
    { "f32", "f64", "f64" },
    { "bool", "bool", "bool" },
  } do
    lu.assertEquals((typed(row[1], { 1 }) + typed(row[2], { 1 })):dtype(), row[3])
  end
  lu.assertEquals((typed("f16", { 1 }) + typed("f64", 1)):dtype(), "f16")
  lu.assertEquals((typed("u8", { 1 }) + typed("f64", 1)):dtype(), "f64")
  lu.assertEquals((typed("i32", { 1 }) + 1):dtype(), "i32")
  lu.assertEquals((typed("i64", { 1 }) + 1.0):dtype(), "f32")
  lu.assertEquals((typed("bool", { true }) + 1):dtype(), "i64")
  lu.assertEquals((typed("i32", { 1 }) / 1):dtype(), "f32")
end

function tests.test_numbers_keep_their_value()
  expect.values(typed("f16", { 35000 }) / 70000 * 2, { 35008 / 35000 }, 1e-3)
  expect.values(typed("i64", { 1 << 60 }) + 1, { (1 << 60) + 1 })
  expect.values(typed("u8", { 44, 255 }):lt(300), { true, true })
  expect.values(typed("u8", { 44 }):eq(300), { false })
  expect.values(typed("f64", { 1 }) * 0.1, { 0.1 })
  expect.values(2 - matrix()[1], { 1, 0, -1 })
end

function tests.test_broadcasting()
  expect.values(matrix() + lf.tensor { { 10 }, { 20 } }, { { 11, 12, 13 }, { 24, 25, 26 } })
  expect.values(lf.tensor { 1, 2 } * lf.tensor { { 1 }, { 10 } }, { { 1, 2 }, { 10, 20 } })
  expect.values(lf.where(matrix():gt(3), 1, lf.tensor { 7, 8, 9 }), { { 7, 8, 9 }, { 1, 1, 1 } })
  lu.assertEquals((lf.ones { 0, 3 } + lf.ones { 2, 1, 1 }):shape(), { 2, 0, 3 })
  lu.assertEquals(
    (lf.ones { 2, 1, 2, 1, 2, 1, 2, 1 } + lf.ones { 2, 1, 2, 1, 2, 1, 2 }):sum():item(),
    512
  )
end

function tests.test_logic()
  local a, b = lf.tensor { true, true, false }, lf.tensor { true, false, false }
  expect.values(a & b, { true, false, false })
  expect.values(a | b, { true, true, false })
  expect.values(a ~ b, { false, true, false })
  expect.values(~a, { false, false, true })
  expect.values(~typed("u8", { 1 }), { 254 })
end

function tests.test_views_share_memory()
  local t = matrix()
  t:t():select(1, 2):fill(0)
  t:reshape({ -1 }):narrow(1, -1, 1):copy(9)
  t:unsqueeze(1):permute({ 3, 1, 2 }):squeeze(2)[{ 1, 1 }] = 7
  expect.values(t, { { 7, 0, 3 }, { 4, 0, 9 } })
  expect.values(t[1]:expand { 2, -1 }, { { 7, 0, 3 }, { 7, 0, 3 } })
end

function tests.test_reshape_copies_only_if_it_must()
  local t = lf.arange(1, 24):reshape { 2, 3, 4 }
  t:narrow(3, 1, 2):reshape({ 6, 2 })[{ 6, 2 }] = 0
  lu.assertEquals(t[{ 2, 3, 2 }], 0)
  local copy = t:transpose(1, 2):reshape { 24 }
  copy[1] = -1
  lu.assertEquals({ copy[5], t[{ 1, 1, 1 }] }, { 13, 1 })
end

function tests.test_indexing()
  local t = matrix()
  lu.assertEquals({ t[{ 2, 3 }], t[-1][-2], t[{ -2, 1 }] }, { 6, 5, 1 })
  expect.values(t[{ {}, { 2, 3 } }], { { 2, 3 }, { 5, 6 } })
  expect.values(t[{ {}, 2 }], { 2, 5 })
  expect.values(t[{ { 2 }, { -2, -1 } }], { { 5, 6 } })
  lu.assertEquals(t[{ { 2, 1 } }]:shape(), { 0, 3 })
  t[1] = { 7, 8, 9 }
  t[{ {}, 1 }] = lf.tensor { -1, -2 }
  t[{ 2, { 2, 3 } }] = 0
  t[{ 1, 3 }] = lf.tensor { { 9 } }
  expect.values(t, { { -1, 8, 9 }, { -2, 0, 0 } })
end

function tests.test_indexing_by_tensor()
  local t = matrix()
  expect.values(t:index(2, typed("i32", { 3, 1, -1 })), { { 3, 1, 3 }, { 6, 4, 6 } })
  expect.values(t[typed("i64", { { 2 }, { 1 } })], { { { 4, 5, 6 } }, { { 1, 2, 3 } } })
  expect.values(t:t():index(1, { 2 }), { { 2, 5 } })
  expect.values(t:gather(2, t:argmax(2, { keepdim = true })), { { 3 }, { 6 } })
  expect.values(
    t:gather(1, typed("i64", { { 2, 1 }, { 2, 2 }, { 1, 1 } })),
    { { 4, 2 }, { 4, 5 }, { 1, 2 } }
  )
end

function tests.test_copies()
  local t = matrix()
  expect.values(t:t():contiguous(), { { 1, 4 }, { 2, 5 }, { 3, 6 } })
  lu.assertEquals(t:t():contiguous():stride(1), 2)
  t:clone():fill(0)
  expect.values(t:tril(), { { 1, 0, 0 }, { 4, 5, 0 } })
  expect.values(t:triu(1), { { 0, 2, 3 }, { 0, 0, 6 } })
  expect.values(t:tril(math.mininteger), { { 0, 0, 0 }, { 0, 0, 0 } })
  expect.values(lf.full({ 2, 2 }, 0 / 0):triu(1)[2], { 0, 0 })
  expect.values(t:t():to("cpu", "i32"):to(lf.device()), { { 1, 4 }, { 2, 5 }, { 3, 6 } })
end

function tests.test_joining()
  local t = matrix()
  expect.values(
    lf.cat({ t, t:narrow(2, 1, 1) * 2, lf.ones { 2, 0 } }, -1),
    { { 1, 2, 3, 2 }, { 4, 5, 6, 8 } }
  )
  expect.values(lf.stack({ t[1], t[2] }, 2), { { 1, 4 }, { 2, 5 }, { 3, 6 } })
  lu.assertEquals(lf.cat({ typed("i64", { 1 }), typed("f16", { 1 }) }, 1):dtype(), "f16")
end

function tests.test_overlapping_writes_read_the_old_values()
  local square = lf.arange(1, 64 * 64):reshape { 64, 64 }
  square:copy(square:t())
  lu.assertEquals({ square[{ 1, 2 }], square[{ 2, 1 }], square[{ 64, 1 }] }, { 65, 2, 64 })
  local line = lf.arange(1, 5000)
  line:narrow(1, 2, 4999):copy(line:narrow(1, 1, 4999))
  lu.assertEquals(line:sum():item(), 4999 * 5000 // 2 + 1)
end

function tests.test_printing()
  local on = " on " .. lf.device()
  lu.assertEquals(
    tostring(lf.tensor { { 1.5, -20 }, { 0 / 0, 4 } }),
    "[[  1.5000, -20.0000],\n [     nan,   4.0000]]\nf32 [2, 2]" .. on
  )
  lu.assertEquals(
    tostring(lf.arange(1, 2000)),
    "[   1,    2,    3, ..., 1998, 1999, 2000]\ni64 [2000]" .. on
  )
  lu.assertEquals(tostring(lf.tensor { 1e-9, 1 / 0 }), "[1.0000e-09,        inf]\nf32 [2]" .. on)
  lu.assertEquals(tostring(lf.tensor(true)), "true\nbool []" .. on)
  lu.assertEquals(tostring(lf.ones { 0, 2 }), "[]\nf32 [0, 2]" .. on)
end

function tests.test_no_globals_are_set()
  lu.assertNil(rawget(_G, "lf"))
  lu.assertNil(package.loaded.core)
end

return tests
