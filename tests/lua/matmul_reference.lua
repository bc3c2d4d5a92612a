-- What the matmul tests compare with: the CPU's f64 product, itself checked by plain Lua loops.
local lf = require "lunafuse"
local lu = require "luaunit"

local reference = {}

function reference.widen(t)
  return t:to("cpu"):to("f64")
end

local function first_matrix(t)
  while t:dim() > 2 do
    t = t:select(1, 1)
  end
  return t
end

local function check_some_outputs(a, b, exact, sizes)
  a, b, exact, sizes = first_matrix(a), first_matrix(b), first_matrix(exact), first_matrix(sizes)
  local m, n = exact:size(1), exact:size(2)
  for _, at in ipairs { { 1, 1 }, { m, n }, { m // 2 + 1, n // 3 + 1 } } do
    local row, column, sum = a:select(1, at[1]):totable(), b:select(2, at[2]):totable(), 0
    for i = 1, #row do
      sum = sum + row[i] * column[i]
    end
    if sum - sum == 0 then
      lu.assertTrue(math.abs(exact[at] - sum) <= 2 ^ -40 * sizes[at], "the reference is wrong")
    end
  end
end

-- The exact product of two matrices or batches, and the sum of |a||b| for each output.
function reference.product(a, b)
  a, b = reference.widen(a), reference.widen(b)
  local exact, sizes = a:matmul(b), a:abs():matmul(b:abs())
  check_some_outputs(a, b, exact, sizes)
  return exact, sizes
end

local ROUNDING = { f16 = 2 ^ -11, bf16 = 2 ^ -8, f32 = 0, f64 = 0 }

-- The worst |c - exact| / sizes, after allowing for rounding to 16 bits and `slack`. NaN is worst.
function reference.worst_error(c, exact, sizes, slack)
  lu.assertEquals(c:shape(), exact:shape())
  slack = slack or (c:dtype() == "f16" and 2 ^ -25 or 0)
  local excess = (reference.widen(c) - exact):abs() - exact:abs() * ROUNDING[c:dtype()] - slack
  local worst = lf.where(excess:le(0), 0, excess / sizes):max():item()
  return worst ~= worst and math.huge or worst
end

function reference.assert_close(c, exact, sizes, label)
  local worst = reference.worst_error(c, exact, sizes)
  local bound = c:dtype() == "f64" and 2 ^ -46 or 2 ^ -19
  lu.assertTrue(worst <= bound, ("%s: error %.3g of the sum of sizes"):format(label, worst))
end

function reference.kernel_of(f, ...)
  return lf.explain(f, ...)[1].kernel
end

-- Whether the default device runs large f32 products on the split kernel.
function reference.on_hopper()
  local a = lf.empty { 2048, 2048 }
  return reference.kernel_of(lf.matmul, a, a):find("matmul_tiles") ~= nil
end

-- m, k and n for the split kernel: ragged with a short k, wide tiles, and split-K.
local SPLIT_SHAPES = { { 2040, 120, 2040 }, { 2048, 1024, 2048 }, { 250, 8200, 380 } }
-- For the small kernel, the dots and cuBLAS.
local OTHER_SHAPES = { { 40, 100, 30 }, { 2, 3000, 600 }, { 200, 150, 180 } }
reference.SHAPES = lf.device() ~= "cpu" and { table.unpack(SPLIT_SHAPES) } or { { 150, 700, 130 } }
table.move(OTHER_SHAPES, 1, #OTHER_SHAPES, #reference.SHAPES + 1, reference.SHAPES)

-- Calls `test` with each shape and a label. Both factors are made as lines by k.
function reference.for_each_shape(test)
  for i, shape in ipairs(reference.SHAPES) do
    local m, k, n = table.unpack(shape)
    if i <= #SPLIT_SHAPES and reference.on_hopper() then
      local kernel = reference.kernel_of(lf.linear, lf.empty { m, k }, lf.empty { n, k })
      lu.assertStrContains(kernel, "matmul_tiles")
    end
    test(m, k, n, ("%d x %d x %d"):format(m, k, n))
  end
end

return reference
