-- KernelBench 0.1, level 1, tasks 1 to 18: single products.
local lf = require "lunafuse"
local inputs = require "kernelbench.inputs"

local uniform = inputs.uniform
local tasks = {} ---@type kernelbench.Task[]

---@param id integer
---@param size integer[]
---@param make_inputs fun(...: integer): kernelbench.Input[]
---@param model function
local function task(id, size, make_inputs, model)
  tasks[#tasks + 1] = { id = id, size = size, inputs = make_inputs, model = model }
end

---A dense product. Long sums of values in [0, 1) all lie too near k / 4 for bf16 to tell apart.
---@param id integer
---@param size integer[]
---@param make_inputs? fun(...: integer): kernelbench.Input[]
---@param model? function
local function product(id, size, make_inputs, model)
  local function plain(m, k, n) return { uniform(m, k), uniform(k, n) } end
  task(id, size, make_inputs or plain, model or lf.matmul)
  tasks[#tasks].flat = "bf16"
end

---@param make fun(...: integer): kernelbench.Input
local function two_square(make)
  return function(n) return { make(n, n), make(n, n) } end
end

product(1, { 4096, 4096, 4096 })
product(2, { 2048, 8192, 4096 })
product(3, { 512, 1024, 2048, 128 },
  function(m, k, n, batch) return { uniform(batch, m, k), uniform(batch, k, n) } end)
product(4, { 2048, 1048576, 1 })
task(5, { 65536, 16384 },
  function(m, n) return { uniform(m, n) } end,
  function(a) return a * 3.14 end)
product(6, { 256, 524288, 256 })
product(7, { 32768, 64, 32768 })
product(8, { 8205, 2949, 5921 })
product(9, { 32768, 32, 32768 })
product(10, { 1024, 2048, 768, 16 },
  function(m, k, n, batch) return { uniform(batch, m, k), uniform(k, n) } end)
product(11, { 512, 256, 768, 8, 256 },
  function(m, k, n, outer, inner) return { uniform(outer, inner, m, k), uniform(k, n) } end)
task(12, { 4096, 4096 },
  function(m, n) return { uniform(m, 1), uniform(m, n) } end,
  function(diagonal, b) return diagonal * b end)
product(13, { 4096 }, two_square(inputs.symmetric))
task(14, { 4096 }, two_square(inputs.upper), function(a, b) return a:matmul(b):triu() end)
task(15, { 4096 }, two_square(inputs.lower), function(a, b) return a:matmul(b):tril() end)
product(16, { 2048, 8192, 4096 },
  function(m, k, n) return { uniform(k, m), uniform(k, n) } end,
  function(a, b) return a:t():matmul(b) end)
product(17, { 2048, 8192, 4096 },
  function(m, k, n) return { uniform(m, k), uniform(n, k) } end,
  function(a, b) return a:matmul(b:t()) end)
product(18, { 2048, 8192, 4096 },
  function(m, k, n) return { uniform(k, m), uniform(n, k) } end,
  function(a, b) return a:t():matmul(b:t()) end)

return { tasks = tasks, small = { 37, 72, 48, 3, 2 } }
