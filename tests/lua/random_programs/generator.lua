-- Writes random programs, as lists of statements. Each proposed statement is run on the reference
-- at once, and dropped if that finds it unsuitable, so a proposal need only be valid now and then.
local cell = require "random_programs.cell"
local program = require "random_programs.program"
local reference = require "random_programs.reference"
local seeded = require "support.seeded"

local random, pick, one_in, list_of = math.random, seeded.pick, seeded.one_in, seeded.list_of
local FLOATS = { "f32", "f32", "f32", "f64", "f16", "bf16" }
local DTYPES = { "f32", "f32", "f32", "f64", "f16", "bf16", "i64", "i32", "u8", "bool" }
-- Around the widths of vectors and tiles.
local SIZES = { 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 16, 17, 32, 33, 70, 260 }
local NUMBERS = { "0", "1", "2", "3", "(-1)", "0.5", "1.5", "(-2.0)", "0.1" }

local function braced(list) return "{ " .. table.concat(list, ", ") .. " }" end

local Generator = {}
Generator.__index = Generator

-- A tensor in scope: its name, and its value in the reference. Recent ones make long chains.
function Generator:tensor()
  local name = one_in(2) and pick(self.names) or self.names[math.max(1, #self.names - random(0, 1))]
  return name, self.scope[name]
end

function Generator:operand() return one_in(4) and pick(NUMBERS) or self:tensor() end

-- Sizes come from a few for each program, so that shapes often match.
function Generator:size() return pick(self.sizes) end

function Generator:shape(rank) return list_of(rank, function() return self:size() end) end

-- A new input of this shape, often a view with gaps or in another order.
function Generator:input(dtype, shape)
  reference.require_small(shape)
  local name, stored, view = "x" .. #self.inputs + 1, table.move(shape, 1, #shape, 1, {}), ""
  if #shape > 0 and one_in(3) then
    local d, margin = random(#shape), random(3)
    stored[d] = stored[d] + margin
    view = (":narrow(%d, %d, %d)"):format(d, random(margin), shape[d])
  end
  if #shape > 1 and one_in(3) then
    stored[#shape], stored[#shape - 1] = stored[#shape - 1], stored[#shape]
    view = ":t()" .. view
  end
  local code = ("input(%q, %s, %d)%s"):format(dtype, braced(stored), random(999), view)
  self:accept(self.inputs, { name = name, code = code })
  return name
end

-- A tensor of this shape, or of one that broadcasts to it.
function Generator:partner(t)
  if one_in(2) then return (self:tensor()) end
  local shape = { table.unpack(t.shape, one_in(3) and random(#t.shape + 1) or 1) }
  for d in ipairs(shape) do shape[d] = one_in(4) and 1 or shape[d] end
  return self:input(one_in(3) and pick(DTYPES) or t.dtype, shape)
end

-- One of t's dimensions, sometimes counted from the end, and its size.
local function dimension(t)
  cell.require(#t.shape > 0)
  local d = random(#t.shape)
  return one_in(4) and d - #t.shape - 1 or d, t.shape[d]
end

local function position(size)
  cell.require(size > 0)
  return random(size)
end

-- Each proposer is given the name and value of a tensor, and returns an expression.
local propose = {}

function propose:unary(a)
  local forms = {
    "-%s", "%s:abs()", "%s:relu()", "%s:floor()", "%s:exp()", "%s:sin()", "%s:sigmoid()",
    "%s:tanh()", "(%s:abs() + 1):log()", "%s:abs():sqrt()", "%s:clone()", "%s:contiguous()",
  }
  return one_in(3) and ("%s:to %q"):format(a, pick(self.dtypes)) or pick(forms):format(a)
end

-- Near 600 both half types lose bits, so this shows whether `to` rounds.
function propose.rounding(_, a)
  return ('(%s:to "f32" / 4 + 600):to %q - 600'):format(a, pick { "f16", "bf16" })
end

function propose:binary(a, t)
  local b = one_in(3) and pick(NUMBERS) or self:partner(t)
  if one_in(3) then a, b = b, a end
  local code = pick {
    "%s + %s", "%s + %s", "%s - %s", "%s * %s", "%s * %s", "%s / %s", "%s // %s", "%s %% %s",
    "lf.minimum(%s, %s)", "lf.maximum(%s, %s)", "lf.eq(%s, %s)", "lf.lt(%s, %s)", "lf.ge(%s, %s)",
  }:format(a, b)
  cell.require(not code:find "[/%%] 0$") -- an error for integers, even if there are no elements
  return code
end

function propose:selection(a, t)
  local b = self:partner(t)
  local condition = pick { "%s:ge(1)", "%s:ge(1) & %s:lt(2)", "%s:ge(1) | %s:lt(0)" }:format(a, b)
  return ("lf.where(%s, %s, %s)"):format(condition, pick { a, b }, self:operand())
end

function propose:view(a, t)
  local kind = random(7)
  if kind == 1 then return ("%s:unsqueeze(%d)"):format(a, random(#t.shape + 1)) end
  if kind == 2 then
    local shape = self:shape(random(0, 1))
    for _, size in ipairs(t.shape) do shape[#shape + 1] = size == 1 and self:size() or size end
    return a .. ":expand " .. braced(shape)
  end
  if kind == 3 then
    local order = {}
    for d = 1, #t.shape do table.insert(order, random(d), d) end
    return a .. ":permute " .. braced(order)
  end
  local d, size = dimension(t)
  if kind == 4 then return ("%s:transpose(%d, %d)"):format(a, d, (dimension(t))) end
  local first = position(size)
  if kind == 5 then return ("%s:select(%d, %d)"):format(a, d, first) end
  return ("%s:narrow(%d, %d, %d)"):format(a, d, first, random(size - first + 1))
end

function propose.reshape(_, a, t)
  local shape, left = {}, #t.cells
  for _ = 1, random(0, 3) do
    local size = pick { 1, 2, 4, table.unpack(t.shape) }
    if size > 0 and left % size == 0 then shape[#shape + 1], left = size, left // size end
  end
  table.insert(shape, random(#shape + 1), left)
  return a .. ":reshape " .. braced(shape)
end

function propose.reduction(_, a, t)
  if one_in(6) then return ("%s:%s()"):format(a, pick { "sum", "mean", "max", "argmin" }) end
  local name = pick {
    "sum", "sum", "sum", "mean", "max", "min", "argmax", "argmin", "var", "logsumexp", "any", "all",
  }
  local options = one_in(3) and "" or ", { keepdim = true }"
  return ("%s:%s(%d%s)"):format(a, name, dimension(t), options)
end

function propose.scan(_, a, t)
  return ("%s:%s(%d)"):format(a, pick { "cumsum", "cumsum", "cumprod", "prod" }, (dimension(t)))
end

function propose.order(_, a, t)
  local d, size = dimension(t)
  local call = one_in(2) and ("%s:sort(%d, { descending = %s })"):format(a, d, one_in(2))
    or ("%s:topk(%d, %d, { largest = %s })"):format(a, random(0, size), d, one_in(2))
  return pick { "(%s)", "(select(2, %s))", "lf.maximum(%s)" }:format(call)
end

-- The ids are a list, or for each element come from a sort.
function propose:scatter(a, t)
  local d, size = dimension(t)
  local kind, count = random(5), pick { 1, 3, size, 40 }
  local list = braced(list_of(count, function() return position(size) * pick { 1, 1, -1 } end))
  local ids = ("lf.tensor(%s, { dtype = %q })"):format(list, pick { "i64", "i32" })
  local function slices()
    if one_in(4) then return pick { "0", "1", "3" } end
    return self:partner { shape = t:shape_with(t:resolve(d), count), dtype = t.dtype }
  end
  if kind == 1 then
    local mask = pick { "%s:ge(1)", "%s:select(-1, 1):lt(1)" }:format(a)
    return ("%s[%s] = %d"):format(a, mask, random(0, 1)), "statement"
  elseif kind == 2 then
    return ("%s[%s] = %s"):format(a, ids, slices()), "statement"
  end
  if kind > 3 then ids = ("(select(2, %s:sort(%d)) + 1) // 2"):format(a, d) end
  local source = kind == 3 and slices() or pick { a, self:partner(t), "2" }
  local name = ({ "index_add", "scatter", "scatter_add" })[kind - 2]
  local code = ("%s:%s(%d, %s, %s)"):format(a, name, d, ids, source)
  if one_in(3) then return ("%s:copy(%s)"):format(a, code), "statement" end
  return one_in(8) and ("(%s):bincount(%d)"):format(ids, size) or code
end

function propose.layer(_, a, t)
  return pick {
    "%s:softmax(%d)", "%s:log_softmax(%d)",
    "%s:layer_norm(nil, nil, { eps = 0.5 })", "%s:rms_norm(nil, { eps = 0.5 })",
  }:format(a, (dimension(t)))
end

function propose:matmul(a, t)
  cell.require(#t.shape > 0)
  local k, n, dtype = t.shape[#t.shape], self:size(), t.dtype
  if not cell.is_float(dtype) then
    dtype = pick(FLOATS)
    a = ("%s:to %q"):format(a, dtype)
  end
  local kind = random(5)
  if kind == 1 then
    local weight, bias = self:input(dtype, { n, k }), self:input(dtype, { n })
    return ("%s:linear(%s, %s)"):format(a, weight, bias)
  end
  if kind == 2 then
    return ("%s:matmul(%s)"):format(a, self:input(dtype, pick { { k }, { k, n }, { n, k, n } }))
  end
  local b = ("%s:to %q%s"):format(self:tensor(), dtype, pick { "", ":t()" })
  return ("lf.matmul(%s, %s)"):format(table.unpack(pick { { a, b }, { b, a } }))
end

-- A product, and at once work along its rows or over windows of it, which may join its step.
function propose:reduced_product(a, t)
  local code = ("(%s)"):format(propose.matmul(self, a, t))
  local v = assert(load("return " .. code, code, "t", self.scope))()
  local d, size = dimension(v)
  local window = (position(size) + 1) // 2
  code = pick {
    "%s", "%s", "%s:t()", ("%%s:unfold(%d, %d, %d)"):format(d, window, window),
    ("%%s:narrow(%d, 1, %d)"):format(d, window),
  }:format(pick { code, code .. ":abs()", ("(%s + %s)"):format(code, self:partner(v)) })
  v = assert(load("return " .. code, code, "t", self.scope))()
  return propose[pick { "reduction", "reduction", "layer", "order" }](self, code, v)
end

function propose:indexing(a, t)
  local d, size = dimension(t)
  local kind = random(4)
  if kind == 1 then
    local ids = list_of(random(4), function() return position(size) * pick { 1, 1, -1 } end)
    local dtype = pick { "i64", "i32" }
    return ("%s:index(%d, lf.tensor(%s, { dtype = %q }))"):format(a, d, braced(ids), dtype)
  end
  if kind == 2 then
    return ("%s:gather(%d, %s:argmax(%d, { keepdim = true }))"):format(a, d, a, d)
  end
  if kind == 3 then return ("%s:%s(%d)"):format(a, pick { "tril", "triu" }, random(-1, 1)) end
  return ("lf.cat({ %s, %s:to %q }, %d)"):format(a, self:partner(t), t.dtype, d)
end

function propose.rearrangement(_, a, t)
  local d, size = dimension(t)
  local kind = random(6)
  if kind == 1 then return ("%s:flip(%d)"):format(a, d) end
  if kind == 2 then return ("%s:roll(%d, %d)"):format(a, d, random(-3, 3)) end
  if kind == 3 then return ("%s:roll(%d, 1) + %s:roll(%d, -1)"):format(a, d, a, (dimension(t))) end
  if kind == 4 then
    return ("%s:unfold(%d, %d, %d):clone()"):format(a, d, position(size), random(3))
  end
  local mode = pick { "constant", "reflect", "replicate", "circular" }
  return ("%s:pad(%d, %d, %d, { mode = %q })"):format(a, d, random(0, 2), random(0, 3), mode)
end

-- The source is often the target itself, shifted or transposed, or is computed from it.
function propose:write(a, t)
  local kind, form = random(6), pick { "%s", "%s", "%s + 1", "%s * 2", "%s:relu()" }
  if kind == 1 then return ("%s:fill(%d)"):format(a, random(0, 1)), "statement" end
  local target, source = a, form:format(pick { a, self:partner(t), (self:tensor()) })
  if kind == 2 then
    source = form:format(("%s:transpose(%d, %d)"):format(a, dimension(t), (dimension(t))))
  elseif kind == 3 then
    local d, size = dimension(t)
    local count = position(size)
    local function window()
      return ("%s:narrow(%d, %d, %d)"):format(a, d, random(size - count + 1), count)
    end
    target, source = window(), form:format(window())
  end
  return ("%s:copy(%s)"):format(target, source), "statement"
end

function propose.read(_, a)
  return one_in(4) and "lf.sync()" or ("keep(%s:totable())"):format(a), "statement"
end

function propose.output(_, a) return ("keep(%s)"):format(a), "statement" end

local KINDS = {}
for _, weighted in ipairs {
  { "unary", 6 }, { "binary", 12 }, { "selection", 2 }, { "view", 7 }, { "reshape", 2 },
  { "reduction", 6 }, { "layer", 2 }, { "matmul", 6 }, { "indexing", 3 }, { "write", 6 },
  { "read", 2 }, { "output", 2 }, { "rounding", 1 }, { "rearrangement", 5 },
  { "scan", 3 }, { "order", 3 }, { "scatter", 5 }, { "reduced_product", 6 },
} do
  for _ = 1, weighted[2] do KINDS[#KINDS + 1] = weighted[1] end
end

function Generator:accept(list, statement)
  local text = statement.name and statement.name .. " = " .. statement.code or statement.code
  assert(load(text, text, "t", self.scope))()
  list[#list + 1] = statement
  self.names[#self.names + 1] = statement.name
end

-- Runs `attempt`, and undoes its inputs if it turns out unsuitable.
function Generator:try(attempt)
  local inputs, names = #self.inputs, #self.names
  local ok, failure = pcall(attempt)
  if ok then return end
  if failure ~= cell.UNSUITABLE then error(failure, 0) end
  for i = #self.inputs, inputs + 1, -1 do self.inputs[i] = nil end
  for i = #self.names, names + 1, -1 do self.names[i] = nil end
end

return function(seed)
  math.randomseed(seed)
  local self = setmetatable({ inputs = {}, body = {}, names = {} }, Generator)
  self.scope = { lf = reference, input = program.input_maker(reference), keep = function() end }
  self.scope.select = select
  self.sizes = { pick(SIZES), pick(SIZES), one_in(30) and 0 or random(4) }
  self.dtypes = { pick(FLOATS), pick(DTYPES), pick(DTYPES) }
  -- Long programs with few kinds of statement reach the limits on the size of a step.
  local long = one_in(25)
  local length = long and random(40, 90) or random(2, 14)
  local kinds = (long or one_in(3)) and { "binary", pick(KINDS), pick(KINDS), pick(KINDS) } or KINDS

  while #self.inputs == 0 do
    local rank = pick { 0, 1, 2, 2, 2, 3, 3, 4 }
    self:try(function() self:input(pick(self.dtypes), self:shape(rank)) end)
  end
  while #self.body < length do
    self:try(function()
      local code, is_statement = propose[pick(kinds)](self, self:tensor())
      local name = not is_statement and "v" .. #self.body + 1 or nil
      self:accept(self.body, { name = name, code = code })
    end)
  end
  -- Most values that nothing uses are returned, so that little of the program is dead.
  local uses = ""
  for _, statement in ipairs(self.body) do uses = uses .. statement.code .. "\n" end
  for _, name in ipairs(self.names) do
    if name:find "^v" and not uses:find(name .. "%D") and not one_in(8) then
      self:accept(self.body, { code = ("keep(%s)"):format(name) })
    end
  end
  return { inputs = self.inputs, body = self.body }
end
