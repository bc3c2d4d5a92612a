-- Gives each parser that is written in Lua, or that scripts/fuzz does not reach, damaged copies of
-- good input. It must return, or raise an error of ours. LUNAFUSE_TEST_SEED and LUNAFUSE_TEST_CALLS
-- set the seed and the copies for each parser.
local lf = require "lunafuse"
local lu = require "luaunit"

local SEED = tonumber(os.getenv "LUNAFUSE_TEST_SEED") or 1
local CALLS = tonumber(os.getenv "LUNAFUSE_TEST_CALLS") or 300
local MOST_INSTRUCTIONS = 5000000
local TESTS = arg[0]:gsub("run%.lua$", "")

-- The Lua half has its own `require`, which a function of it can be made to show.
local function find_require(f)
  for i = 1, math.huge do
    local name, value = debug.getupvalue(f, i)
    local found = name == "_ENV" and value.require
      or type(value) == "function" and find_require(value)
    if found or not name then
      return found
    end
  end
end
local internal = find_require(lf.load)
local core = internal "core"

local function pick(list)
  return list[math.random(#list)]
end

local function read(path)
  local file <close> = assert(io.open(path, "rb"))
  return file:read "a"
end

local function write(path, bytes)
  local file <close> = assert(io.open(path, "wb"))
  file:write(bytes)
end

local PIECES =
  { "", "\0", "\n", '"', "\\", "%", "%1", "/*", "//", "../", "(", "]", "\xff\xff\xff\xff" }

local function with_damaged_bytes(text)
  for _ = 1, math.random(3) do
    local first, from = math.random(#text + 1), math.random(#text + 1)
    local new = pick { pick(PIECES), string.char(math.random(0, 255)), text:sub(from, from + 20) }
    local rest = pick { first, first + #new, first + #new, first + math.random(40), #text + 1 }
    text = text:sub(1, first - 1) .. new .. text:sub(rest)
  end
  return text
end

local MOST = math.maxinteger
local VALUES =
  { 0, -1, 2, 0.5, 1e308, -1e-320, MOST, "", "%s\0<", "pass", true, {}, { 1 }, { a = {} } }

-- Damage that leaves it JSON gets further.
local function with_damaged_values(json)
  local root, places = core.decode_json(json), {}
  local function list(node)
    for _, key in ipairs(internal("report.text").sorted_keys(node)) do
      places[#places + 1] = { node, key }
      if type(node[key]) == "table" then
        list(node[key])
      end
    end
  end
  list(root)
  for _ = 1, math.random(2) do
    local node, key = table.unpack(pick(places))
    node[key] = VALUES[math.random(#VALUES + 2)]
  end
  local is_json, text = pcall(core.encode_json, root)
  return is_json and text or json
end

local function fuzz(good, parse)
  math.randomseed(SEED)
  parse(good)
  local is_json = core.decode_json(good)
  for call = 1, CALLS do
    local text = (is_json and call % 4 > 0 and with_damaged_values or with_damaged_bytes)(good)
    debug.sethook(function()
      error("does not end", 2)
    end, "", MOST_INSTRUCTIONS)
    local ok, message = pcall(parse, text)
    debug.sethook()
    if not ok and (type(message) ~= "string" or message:find "lunafuse/[%w/_]+%.lua:%d+:") then
      lu.fail(("copy %d: %s\n%q"):format(call, message, text:sub(1, 400)))
    end
  end
end

local tests, folder = {}, nil

function tests.setUp()
  folder = os.tmpname()
  assert(os.remove(folder) and os.execute("mkdir " .. folder))
end

function tests.tearDown()
  lf.set_memory_limit()
  os.execute("rm -r " .. folder)
end

local function fuzz_file(name, good)
  lf.set_memory_limit(lf.memory().live + (16 << 20))
  fuzz(good, function(bytes)
    write(folder .. name, bytes)
    lf.load(folder .. name, { device = "cpu" })
  end)
end

function tests.test_npz()
  lf.save(folder .. "/x.npz", { a = lf.tensor { 1, 2 }, b = lf.tensor { { true } } })
  fuzz_file("/x.npz", read(folder .. "/x.npz"))
end

function tests.test_an_index_of_shards()
  lf.save(folder .. "/1.safetensors", { a = lf.tensor { 1 }, b = lf.tensor { 2 } })
  lf.save(folder .. "/2.safetensors", { c = lf.tensor { 3 } })
  local map = { a = "1.safetensors", b = "1.safetensors", c = "2.safetensors" }
  fuzz_file("/index.json", core.encode_json { metadata = { total_size = 12 }, weight_map = map })
end

function tests.test_a_report_and_all_that_reads_one()
  fuzz(read(TESTS .. "fixtures/report-v1.json"), function(json)
    local report = internal("report.format").parse(json)
    if not report then
      return
    end
    internal("report.history").left_out(report, report)
    internal("report.merge").merge { { path = "a", report = report } }
    for _, record in ipairs(report.experiments) do
      internal("report.terminal").whole(record, true)
    end
    for _, writer in ipairs { "format", "csv", "html" } do
      internal("report." .. writer).render(report)
    end
  end)
end

function tests.test_a_time_of_zero_can_be_plotted()
  local json = read(TESTS .. "fixtures/report-v1.json"):gsub('"low": [%d.e-]+', '"low": 0')
  local report = internal("report.format").parse(json)
  lu.assertStrContains(internal("report.html").render(report), "<svg")
end

function tests.test_the_counters_of_nsight_compute()
  local counters = internal "report.counters"
  local titles, values = { "ID", "Kernel Name" }, { "0", "void k<1>(int)" }
  for i, counter in ipairs(counters.ALL) do
    titles[2 + i], values[2 + i] = counter.metric, "1,234.5"
  end
  local head, row = table.concat(titles, '","'), table.concat(values, '","')
  fuzz(('==PROF==\n"%s"\n"%s"\n'):format(head, row), function(text)
    counters.lines { kernels = counters.parse(text) }
  end)
end

function tests.test_the_source_of_a_kernel_or_an_extension()
  write(folder .. "/a.h", '#include "a.h"\n#include "b.h" // std::map\n')
  local good = '#include <torch/extension.h>\n#include "a.h" /* half */\n'
    .. 'PYBIND11_MODULE(m, m) { m.def("f", &f); } // std::cout\n'
  fuzz(good, function(text)
    write(folder .. "/k.cu", text)
    local source = internal("experiment.source").gather {
      file = folder .. "/k.cu",
      defines = { A = text:sub(30, 40):match "^%C*" },
    }
    internal("extension.prelude").files(source, { "f", text:sub(70, 80) })
  end)
end

function tests.test_what_is_typed_at_the_prompt()
  local getters = {}
  function getters.lf()
    return lf
  end
  fuzz('local t = lf.ones({ 2 }, { dtype = "f32" })\nt:to("bf"):sum()[1].x["a"]:', function(text)
    internal("repl.entries").first(text)
    internal("repl.completion").words(text:sub(1, math.random(#text + 1)), { getters = getters })
  end)
end

return tests
