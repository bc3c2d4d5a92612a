-- Gives each parser that is written in Lua, or that scripts/fuzz does not reach, damaged copies of
-- good input. It must return, or raise an error of ours. LUNAFUSE_TEST_SEED and LUNAFUSE_TEST_CALLS
-- set the seed and the copies for each parser.
local experiments = require "support.experiments"
local files = require "support.files"
local internal = require "support.internals"
local lf = require "lunafuse"
local lu = require "luaunit"
local scratch = require "support.scratch"
local seeded = require "support.seeded"

local SEED, CALLS, pick = seeded.SEED, seeded.calls(300), seeded.pick
local MOST_INSTRUCTIONS = 5000000
local REPORT = files.in_repository "tests/fixtures/report-v1.json"

local core, read, write = internal "core", files.read, files.write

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

-- A parser that takes milliseconds gets a `share` of the copies.
local function fuzz(good, parse, share)
  math.randomseed(SEED)
  parse(good)
  local is_json = core.decode_json(good)
  for call = 1, math.ceil(CALLS * (share or 1)) do
    local text = (is_json and call % 4 > 0 and with_damaged_values or with_damaged_bytes)(good)
    debug.sethook(function()
      error("does not end", 2)
    end, "", MOST_INSTRUCTIONS)
    local ok, message = pcall(parse, text)
    debug.sethook()
    if not ok and (type(message) ~= "string" or message:find "lunafuse/[%w/_]+%.lua:%d+:") then
      lu.fail(("copy %d: %s\n%q"):format(call, lu.prettystr(message), text:sub(1, 400)))
    end
  end
end

local tests, stubs = { setUp = scratch.setUp }, {}

local function stub(module, name, f)
  stubs[#stubs + 1] = { module, name, module[name] }
  module[name] = f
end

local function returning(value)
  return function()
    return value
  end
end

function tests.tearDown()
  while stubs[1] do
    rawset(table.unpack(table.remove(stubs)))
  end
  lf.set_memory_limit()
  scratch.tearDown()
end

local function fuzz_file(name, good)
  lf.set_memory_limit(lf.memory().live + (16 << 20))
  fuzz(good, function(bytes)
    lf.load(scratch.file_of(bytes, name), { device = "cpu" })
  end)
end

function tests.test_npz()
  lf.save(scratch.path "x.npz", { a = lf.tensor { 1, 2 }, b = lf.tensor { { true } } })
  fuzz_file("x.npz", read(scratch.path "x.npz"))
end

function tests.test_an_index_of_shards()
  lf.save(scratch.path "1.safetensors", { a = lf.tensor { 1 }, b = lf.tensor { 2 } })
  lf.save(scratch.path "2.safetensors", { c = lf.tensor { 3 } })
  local map = { a = "1.safetensors", b = "1.safetensors", c = "2.safetensors" }
  fuzz_file("index.json", core.encode_json { metadata = { total_size = 12 }, weight_map = map })
end

function tests.test_a_report_and_all_that_reads_one()
  fuzz(read(REPORT), function(json)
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
  local json = read(REPORT):gsub('"low": [%d.e-]+', '"low": 0')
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
  write(scratch.path "a.h", '#include "a.h"\n#include "b.h" // std::map\n')
  local good = '#include <torch/extension.h>\n#include "a.h" /* half */\n'
    .. 'PYBIND11_MODULE(m, m) { m.def("f", &f); } // std::cout\n'
  fuzz(good, function(text)
    local source = internal("experiment.source").gather {
      file = scratch.file_of(text, "k.cu"),
      defines = { A = text:sub(30, 40):match "^%C*" },
    }
    internal("extension.prelude").files(source, { "f", text:sub(70, 80) })
  end)
end

-- Every tool of the build prints the same text, which has a part for each.
function tests.test_the_options_of_an_extension_and_what_its_tools_print()
  local good = [[
-arch=sm_90 -rdc=true -I. --generate-code=arch=compute_80
#$ LIBRARIES=  "-L/cuda/lib/stubs" "-L/cuda/lib"
#$ gcc -D__CUDACC_VER_MAJOR__=13 -D__CUDACC_VER_BUILD__=88 --gnu_version=120200
compute_75 compute_90
cudaMalloc U  cublasSgemm_v2 U  cuLaunchKernel w  fopen U  __wrap_cudaMalloc T 0 1
extension.o : source.cu a\ b.h \
  near/a.h
source.cu(1): error: namespace "torch::nn" has no member "Linear"
]]
  local printed, builds = good, 0
  stub(core, "toolchain", function()
    return "nvcc " .. builds, {}
  end)
  stub(core, "load_cached", returning(nil))
  stub(core, "store_cached", returning(nil))
  stub(core, "has_ended", returning(true))
  stub(internal "extension.workshop", "start", function(workshop, product)
    local made = { [product .. ".log"] = printed, ["extension.d"] = printed }
    made[product] = (builds % 4 < 3 or product ~= "extension.o") and "" or nil
    workshop:write(made)
  end)
  fuzz(good, function(text)
    local options = {}
    for option in text:match("[^\n]*"):gmatch "%S+" do
      options[#options + 1] = math.random(2) == 1 and option or nil
    end
    local source = internal("experiment.source").gather { source = "", options = options }
    printed = text
    builds = builds + 1
    internal("extension.nvcc").build(source, {}, pick { 75, 90, 990 })
  end, 0.5)
end

function tests.test_what_compute_sanitizer_prints()
  local good = "========= COMPUTE-SANITIZER\n========= Invalid __global__ write of size 4 bytes\n"
    .. "=========     at k(float *)+0x70\n==ERROR== no\nlunafuse: the candidate was called\n"
    .. "========= ERROR SUMMARY: 1 error\n"
  stub(internal "experiment.campaign", "inspections", returning { sanitize = true })
  fuzz(good, function(text)
    stub(core, "rerun", returning(text))
    local row = { candidate = "c", verdict = "pass" }
    internal("experiment.inspection").add({ key = "1", title = "t" }, { { f = type } }, { row })
    assert(row.sanitized or row.verdict ~= "pass" and row.reason, { "it passed unchecked" })
  end)
end

local function small_experiment(changes)
  stub(core, "count_failed_experiment", returning(nil))
  changes.cases = { { m = 2 } }
  return experiments.spec(changes)
end

local function expect_a_time(f, spec)
  local results = { experiments.quietly(f, spec) }
  local row = results[#results].rows[1]
  assert(row.verdict ~= "pass" or row.seconds > 0, { results[1] })
end

function tests.test_the_journal_of_a_restarted_script()
  local campaign, line = internal "experiment.campaign", nil
  stub(campaign, "next_key", returning "fuzz")
  stub(core, "keep_in_journal", function(kept)
    line = kept
  end)
  local spec = small_experiment { candidates = { a = experiments.model } }
  experiments.quietly(lf.experiment, spec)
  local function resume(journal)
    campaign.configure { journal = journal, reports = {}, shard = 1, shard_count = 1 }
    expect_a_time(lf.experiment, spec)
  end
  fuzz(line, resume, 0.2)
  resume '["fuzz/1"]'
  fuzz('["fuzz/1/1", "it ran past its timeout"]', resume, 0.05)
end

function tests.test_the_results_of_tuning()
  local path = scratch.path "tuning.json"
  stub(core, "cache_path", returning(path))
  local spec = small_experiment { params = { n = { 1 } }, build = returning(experiments.model) }
  experiments.quietly(lf.tune, spec)
  fuzz(read(path), function(json)
    write(path, json)
    expect_a_time(lf.tune, spec)
  end, 0.1)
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
