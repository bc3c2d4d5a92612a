local lf = require "lunafuse"
local lu = require "luaunit"

local tests, folder = {}, nil

local function shell(command)
  local pipe = assert(io.popen(("cd '%s' && { %s; } 2>&1"):format(folder or ".", command)))
  local output = pipe:read "a"
  lu.assertTrue(pipe:close(), output)
  return (output:gsub("\n$", ""))
end

function tests.setUp() folder = shell "mktemp -d" end

function tests.tearDown()
  shell(("rm -r '%s'"):format(folder))
  folder = nil
end

local function path(name) return folder .. "/" .. name end

local function file_of(bytes, name)
  local file <close> = assert(io.open(path(name or "x.npy"), "wb"))
  assert(file:write(bytes))
  return path(name or "x.npy")
end

local function npy(literal, data, version)
  local header = string.pack(version and version > 1 and "<s4" or "<s2", literal .. "\n")
  return "\x93NUMPY" .. string.char(version or 1, 0) .. header .. (data or "")
end

local function array(descr, shape, data)
  return npy(("{'descr': '%s', 'fortran_order': False, 'shape': %s}"):format(descr, shape), data)
end

local function assert_refused(bytes, cause, name)
  local live = lf.memory().live
  local ok, message = pcall(lf.load, file_of(bytes, name))
  lu.assertFalse(ok, cause)
  lu.assertStrContains(message, path(name or "x.npy"))
  lu.assertStrContains(message, cause)
  lu.assertTrue(lf.memory().live <= live)
end

function tests.test_every_dtype_and_rank_comes_back()
  for _, dtype in ipairs { "f32", "f64", "f16", "i64", "i32", "i8", "u8", "bool" } do
    for _, shape in ipairs { {}, { 3 }, { 2, 0, 3 }, { 2, 1, 1, 1, 1, 1, 2, 3 } } do
      local t = lf.randint(shape, 0, 2):to(dtype)
      lf.save(path "é ü.npy", t)
      local back = lf.load(path "é ü.npy")
      lu.assertEquals({ back:dtype(), back:shape(), back:totable() }, { dtype, shape, t:totable() })
    end
  end
end

function tests.test_views_are_saved_as_they_read()
  local t = lf.arange(1, 12):reshape { 3, 4 }
  for _, view in ipairs { t:t(), t[2], t:narrow(2, 2, 2), t:select(2, 1):expand { 2, 3 } } do
    lf.save(path "x.npy", view)
    lu.assertEquals(lf.load(path "x.npy"):totable(), view:totable())
  end
end

function tests.test_files_of_several_chunks()
  local t = lf.arange(1, 3300001)
  lf.save(path "x.npy", t)
  lu.assertTrue(lf.load(path "x.npy"):eq(t):all())

  local data = string.pack(">i2i2i2", -1, 0, 1):rep(1500001)
  local widened = lf.load(file_of(array(">i2", "(1500001, 3)", data)))
  lu.assertTrue(widened:eq(lf.arange(-1, 1)):all())
end

function tests.test_headers_of_every_version_and_style()
  for version, literal in ipairs {
    "{'descr': '<i4', 'fortran_order': False, 'shape': (1L, 2L), }    ",
    '{"shape":(1,2,),"descr":"=i4","fortran_order":False}',
    "{ 'fortran_order' : False,\n\t'shape' : ( 1 , 2 ) , 'descr' : 'i4' }",
  } do
    local loaded = lf.load(file_of(npy(literal, string.pack("<i4i4", 5, -6), version)))
    lu.assertEquals(loaded:totable(), { { 5, -6 } })
  end
end

function tests.test_fortran_order()
  local bytes = npy("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3)}", "\1\2\3\4\5\6")
  lu.assertEquals(lf.load(file_of(bytes)):totable(), { { 1, 3, 5 }, { 2, 4, 6 } })
end

function tests.test_byte_orders_and_widening()
  for _, case in ipairs {
    { "f4", "f", "f32", { 1, -2.5 } },
    { "f8", "d", "f64", { 0.1, -1e300 } },
    { "i1", "i1", "i8", { -128, 127 } },
    { "i2", "i2", "i32", { -32768, 258 } },
    { "u2", "I2", "i32", { 65535, 258 } },
    { "u4", "I4", "i64", { 0xffffffff, 258 } },
    { "u8", "I8", "i64", { math.maxinteger, 258 } },
  } do
    local code, format, dtype, values = table.unpack(case)
    for order in ("<>"):gmatch "." do
      local data = string.pack(order .. format:rep(2), table.unpack(values))
      local loaded = lf.load(file_of(array(order .. code, "(2,)", data)))
      lu.assertEquals({ loaded:dtype(), loaded:totable() }, { dtype, values }, order .. code)
    end
  end
end

function tests.test_any_nonzero_bool_is_one()
  local loaded = lf.load(file_of(array("|b1", "(3,)", "\0\2\255")))
  lu.assertEquals(loaded:to "i32":totable(), { 0, 1, 1 })
end

function tests.test_load_converts_on_request()
  local loaded = lf.load(file_of(array("|u1", "(2,)", "\1\2")), { dtype = "bf16", device = "cpu" })
  lu.assertEquals({ loaded:dtype(), loaded:device() }, { "bf16", "cpu" })
  lu.assertEquals(loaded:totable(), { 1, 2 })
end

function tests.test_a_file_cut_anywhere_is_truncated()
  local whole = array("<f4", "(2,)", ("\0"):rep(8))
  assert_refused("", "empty")
  for length = 1, #whole - 1 do assert_refused(whole:sub(1, length), "truncated") end
end

function tests.test_bad_files_name_their_cause()
  for cause, bytes in pairs {
    ["not a .npy file"] = "1,2\n",
    ["a Python pickle"] = "\x80\4\x95 and so on",
    ["pickled Python objects"] = array("|O", "(1,)", "\x80\4"),
    ["version 4.0"] = npy("{}", "", 4),
    ["over the limit"] = "\x93NUMPY\2\0\255\255\255\255",
    ["'<c8' are not supported"] = array("<c8", "()"),
    ["structured array"] = npy "{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': ()}",
    ["longer than its header says"] = array("|u1", "(1,)", "\1\2"),
    ["needs 4000000000000000 bytes"] = array("<f4", "(1000000000000000,)"),
    ["overflows"] = array("<f4", "(4294967296, 4294967296)"),
    ["a size in the header is too large"] = array("<f4", "(18446744073709551617,)"),
    ["expected a size"] = array("<f4", "(-1,)"),
    ["expected a comma"] = array("<f4", "(1 1)"),
    ["more than 8 dimensions"] = array("|u1", "(1, 1, 1, 1, 1, 1, 1, 1, 1)", "\1"),
    ["lacks 'shape'"] = npy "{'descr': '<f4', 'fortran_order': False}",
    ["'shape' twice"] = npy "{'shape': (), 'shape': ()}",
    ["unknown key, 'order'"] = npy "{'order': 'C'}",
    ["expected True or False"] = npy "{'fortran_order': 0}",
    ["expected a closing quote"] = npy "{'descr",
    ["expected padding"] = npy "{'descr': '<f4', 'fortran_order': False, 'shape': (0,)}\0",
    ["9223372036854775808 does not fit"] = array("<u8", "()", string.pack("<i8", math.mininteger)),
  } do
    assert_refused(bytes, cause)
  end
end

function tests.test_only_regular_files_are_read_or_replaced()
  shell "mkdir folder.npy && mkfifo pipe.npy"
  for _, name in ipairs { path "folder.npy", path "pipe.npy" } do
    lu.assertErrorMsgContains(name .. ": not a regular file", lf.load, name)
    lu.assertErrorMsgContains(name .. ": not a regular file", lf.save, name, lf.ones { 1 })
  end
  local missing = path "missing/x.npy"
  lu.assertErrorMsgContains(missing .. ": No such file", lf.load, missing)
  lu.assertErrorMsgContains(missing .. ": No such file", lf.save, missing, lf.ones { 1 })
end

function tests.test_bf16_is_refused_with_a_remedy()
  local t = lf.ones({ 2 }, { dtype = "bf16" })
  lu.assertErrorMsgContains('t:to("f32")', lf.save, path "x.npy", t)
  lu.assertEquals(shell "ls -A", "")
end

function tests.test_saving_keeps_modes_and_links()
  shell "mkdir real && ln -s real/x.npy link.npy && ln -s loop.npy loop.npy && touch plain"
  lf.save(path "link.npy", lf.tensor { 1 })
  lu.assertEquals(shell "stat -c %a real/x.npy", shell "stat -c %a plain")

  shell "chmod 640 real/x.npy"
  lf.save(path "link.npy", lf.tensor { 2 })
  lu.assertEquals(shell "readlink link.npy; stat -c %a real/x.npy", "real/x.npy\n640")
  lu.assertEquals(lf.load(path "real/x.npy"):totable(), { 2 })
  lu.assertErrorMsgContains("symbolic links", lf.save, path "loop.npy", lf.tensor { 3 })
end

-- A limit on file size makes a write fail halfway, as a full disk does.
function tests.test_a_failed_save_leaves_the_old_file_whole()
  for _, name in ipairs { "x.npy", "x.npz", "x.safetensors" } do
    local value = name == "x.npy" and "%s" or "{ x = %s }"
    local function saving(tensor)
      return ('print(pcall(lf.save, "%s", %s))'):format(name, value:format(tensor))
    end
    local command = "trap '' XFSZ; ulimit -f 8; /proc/$PPID/exe --device cpu -e '%s' -e '%s'"
    local output = shell(command:format(saving "lf.tensor { 1, 2 }", saving "lf.ones { 100000 }"))
    lu.assertStrContains(output, name .. ": File too large")
    local old = lf.load(path(name))
    lu.assertEquals((type(old) == "table" and old.x or old):totable(), { 1, 2 })
    lu.assertEquals(shell "ls -A; rm x.*", name)
  end
end

local function safetensors(json, data)
  return string.pack("<s8", json) .. (data or "")
end

local function entry(name, dtype, shape, first, last)
  local form = '"%s":{"dtype":"%s","shape":%s,"data_offsets":[%s,%s]}'
  return form:format(name, dtype, shape, first, last)
end

local function bytes_of(name)
  local file <close> = assert(io.open(path(name), "rb"))
  return file:read "a"
end

local function each_table_format(check)
  check "x.npz"
  check("x.npz", { compress = true })
  check "x.safetensors"
end

local function described(tensors)
  local result = {}
  for name, t in pairs(tensors) do
    result[name] = { t:dtype(), t:shape(), t:totable() }
  end
  return result
end

function tests.test_tables_come_back()
  each_table_format(function(name, options)
    local tensors = {
      ['a/b "é"\\\n.npy'] = lf.randn { 3, 5 }:t(),
      [""] = lf.tensor(3),
      none = lf.zeros { 0, 2 },
      bf16 = name == "x.safetensors" and lf.randn({ 3 }, { dtype = "bf16" }) or nil,
    }
    for _, dtype in ipairs { "f32", "f64", "f16", "i64", "i32", "u8", "bool" } do
      tensors[dtype] = lf.randint({ 3, 3 }, 0, 2):to(dtype)
    end
    lf.save(path(name), tensors, options)
    lu.assertEquals(described(lf.load(path(name))), described(tensors))
  end)
end

function tests.test_a_float_dtype_leaves_a_tables_indices_and_masks_exact()
  each_table_format(function(name, options)
    local tensors = { w = lf.tensor { 0.5 }, ids = lf.arange(50257, 50257), on = lf.eye(1):gt(0) }
    lf.save(path(name), tensors, options)
    tensors.w = tensors.w:to "bf16"
    lu.assertEquals(described(lf.load(path(name), { dtype = "bf16" })), described(tensors))
  end)
end

function tests.test_large_tensors_are_converted_in_little_memory()
  each_table_format(function(name, options)
    local t = lf.arange(1, 9000001) % 251
    lf.save(path(name), { t = t }, options)
    lf.trim()
    lf.set_memory_limit(lf.memory().live + t:numel() * 5)
    local ok, loaded = pcall(lf.load, path(name), { dtype = "u8" })
    lf.set_memory_limit()
    lu.assertTrue(ok, loaded)
    lu.assertEquals(loaded.t:dtype(), "u8")
    lu.assertTrue(loaded.t:eq(t):all())
  end)
end

function tests.test_loading_collects_garbage_before_it_gives_up()
  lf.save(path "x.npz", { a = lf.ones { 1000 }, b = lf.ones { 1000 } })
  lf.trim()
  local live = lf.memory().live
  lf.set_memory_limit(live + 9000)
  local ok, message = pcall(function()
    for _ = 1, 5 do
      lf.load(path "x.npz")
    end
    lf.set_memory_limit(live + 5000)
    lu.assertErrorMsgContains("x.npz: 'b': out of memory", lf.load, path "x.npz")
    lu.assertEquals(lf.memory().live, live)
  end)
  lf.set_memory_limit()
  lu.assertTrue(ok, message)
end

function tests.test_files_in_fused_functions_and_captures()
  each_table_format(function(name, options)
    local function read()
      local tensors = lf.load(path(name), { dtype = "f64" })
      tensors.a:copy(tensors.a + tensors.b)
      return tensors
    end
    local fused = lf.fuse(function(x)
      lf.save(path(name), { a = x + 1, b = x * 10 }, options)
      return read()
    end)
    lu.assertEquals(fused(lf.tensor { 1, 2 }).a:totable(), { 12, 23 })
    local replay = lf.capture(read)
    replay()
    lu.assertEquals(replay().a:totable(), { 12, 23 })
  end)
end

function tests.test_tables_cut_anywhere_are_truncated()
  each_table_format(function(name, options)
    lf.save(path(name), { a = lf.ones { 2 }, b = lf.ones { 1 } }, options)
    local whole = bytes_of(name)
    for length = 1, #whole - 1 do
      assert_refused(whole:sub(1, length), "truncated", name)
    end
  end)
end

function tests.test_a_damaged_archive_fails_its_checksum()
  lf.save(path "x.npz", { a = lf.tensor({ 65, 66, 67 }, { dtype = "u8" }) })
  assert_refused(bytes_of("x.npz"):gsub("\nABC", "\nABD"), "CRC error", "x.npz")
end

function tests.test_safetensors_need_no_padding_or_order()
  local entries = { entry("b", "I16", "[1]", 9, 11), entry("a", "F32", "[2]", 1, 9) }
  entries[3], entries[4] = entry("c", "U8", "[]", 0, 1), '"__metadata__":{"format":"pt"}'
  local json = "{" .. table.concat(entries, ",") .. "}"
  local loaded = lf.load(file_of(safetensors(json, string.pack("<Bffi2", 7, 1, 2, -3)), "weights"))
  lu.assertEquals(described(loaded), {
    a = { "f32", { 2 }, { 1, 2 } },
    b = { "i32", { 1 }, { -3 } },
    c = { "u8", {}, 7 },
  })
end

function tests.test_bad_safetensors_name_their_cause()
  local a = entry("a", "U8", "[2]", 0, 2)
  for cause, entries in pairs {
    ["duplicate object key"] = a .. "," .. a,
    ["tensors overlap"] = a .. "," .. entry("b", "U8", "[3]", 1, 4),
    ["there is a gap"] = a .. "," .. entry("b", "U8", "[1]", 3, 4),
    ["longer than its header says"] = a,
    ["'a': F32 [2] needs 8 bytes, but its offsets are 0 to 4"] = entry("a", "F32", "[2]", 0, 4),
    ["offsets are -4 to 0"] = entry("a", "U8", "[4]", -4, 0),
    ["'a': elements of type 'F8_E8M0' are not supported"] = entry("a", "F8_E8M0", "[4]", 0, 4),
    ["size 2 is not an integer"] = entry("a", "U8", "[1, 4.0]", 0, 4),
    ["the shape is not a list"] = entry("a", "U8", "4", 0, 4),
    ["negative"] = entry("a", "U8", "[-2, -2]", 0, 4),
    ["overflows"] = entry("a", "U8", "[4294967296, 4294967296]", 0, 0),
    ["more than 8 dimensions"] = entry("a", "U8", "[1, 1, 1, 1, 1, 1, 1, 1, 4]", 0, 4),
    ["not found: shape"] = '"a":{"dtype":"U8"}',
    ["the header is malformed"] = '"a":',
  } do
    assert_refused(safetensors("{" .. entries .. "}", "1234"), cause, "x.safetensors")
  end
  assert_refused("<!DOCTYPE html>", "not a .safetensors file", "x.safetensors")
  assert_refused("version https://git-lfs.github.com/spec/v1\n", "git lfs pull", "x.safetensors")
  assert_refused("1,2\n", "not a .npy, .npz or .safetensors file", "x.csv")
end

function tests.test_a_value_that_does_not_fit_the_dtype_is_an_error()
  for _, case in ipairs {
    { "i64", 3000000000, "i32" }, { "i64", -1, "u8" }, { "u8", 128, "i8" }, { "i32", 256, "u8" },
    { "f32", 3e9, "i32" }, { "f64", 1e19, "i64" }, { "f16", 0 / 0, "i32" }, { "f32", -1, "u8" },
  } do
    local t = lf.zeros({ 5000000 }, { dtype = case[1] })
    t[-1] = case[2]
    lf.save(path "x.npy", t)
    lf.save(path "x.safetensors", { t = t[{ { -2, -1 } }] })
    for _, name in ipairs { "x.npy", "x.safetensors" } do
      local options = { dtype = case[3] }
      lu.assertErrorMsgContains("does not fit in " .. case[3], lf.load, path(name), options)
    end
  end
  lf.save(path "x.npy", lf.tensor({ -128.5, 1 + 2 ^ -11 + 2 ^ -40 }, { dtype = "f64" }))
  lu.assertEquals(lf.load(path "x.npy", { dtype = "i8" }):totable(), { -128, 1 })
  lu.assertEquals(lf.load(path "x.npy", { dtype = "f16" }):totable(), { -128.5, 1 + 2 ^ -10 })
end

function tests.test_the_first_of_several_arrays_is_loaded()
  local bytes = array("|u1", "(2,)", "\1\2") .. array("<f4", "()", "1234")
  lu.assertEquals(lf.load(file_of(bytes)):totable(), { 1, 2 })
end

function tests.test_odd_entries_raise_only_when_used()
  local json = table.concat({
    entry("complex", "C64", "[1]", 0, 8),
    entry("a", "U8", "[1]", 8, 9),
    entry("deep", "U8", "[1, 1, 1, 1, 1, 1, 1, 1, 1]", 9, 10),
    entry("hash", "U64", "[]", 10, 18),
    entry("b", "F8_E4M3", "[2]", 18, 20),
  }, ",")
  local data = ("?"):rep(8) .. "\7?" .. ("\255"):rep(8) .. "\x38\x40"
  local file = file_of(safetensors("{" .. json .. "}", data), "x.safetensors")
  local loaded = lf.load(file, { dtype = "f32" })
  lu.assertEquals(described(loaded), { a = { "u8", { 1 }, { 7 } }, b = { "f32", { 2 }, { 1, 2 } } })
  lu.assertNil(loaded.absent)
  for name, cause in pairs { complex = "'C64'", deep = "8 dimensions", hash = "not fit in i64" } do
    local pattern = (".*x.safetensors: '%s': .*%s.*"):format(name, cause)
    lu.assertErrorMsgMatches(pattern, function() return loaded[name] end)
    lu.assertErrorMsgMatches(pattern, lf.load, file, { names = { "a", name } })
  end

  loaded.complex, loaded.deep = nil, loaded.a
  lu.assertErrorMsgMatches(".*would be lost.*'hash'.*", lf.save, file, loaded)
  loaded.hash = nil
  lf.save(file, loaded)
  lu.assertEquals(described(lf.load(file)), described(loaded))
end

function tests.test_metadata_is_kept()
  local json = ' \n{"__metadata__":{"format":"np","n\\u0000" :"a\\u0000é","\\\\u0000":""},%s}'
  local file = file_of(safetensors(json:format(entry("a", "I8", "[1]", 0, 1)), "\255"), "weights")
  lf.save(path "x.safetensors", lf.load(file))
  local back = lf.load(path "x.safetensors")
  lu.assertEquals(described(back), { a = { "i8", { 1 }, { -1 } } })
  lu.assertEquals(lf.metadata(back), { format = "np", ["n\0"] = "a\0é", ["\\u0000"] = "" })

  for metadata, saved in pairs {
    [false] = { format = "pt" },
    [{ k = "v" }] = { format = "pt", k = "v" },
  } do
    lf.save(path "x.safetensors", { a = back.a }, { metadata = metadata or nil })
    lu.assertEquals(lf.metadata(lf.load(path "x.safetensors")), saved)
  end
  lu.assertErrorMsgContains("that lf.load returned", lf.metadata, {})
end

function tests.test_only_the_chosen_names_are_read()
  each_table_format(function(name, options)
    local file = path(name)
    lf.save(file, { big = lf.ones { 1 << 20 }, w1 = lf.tensor(1), w2 = lf.tensor(2) }, options)
    lf.trim()
    lf.set_memory_limit(lf.memory().live + 1000)
    local ok, by_list = pcall(lf.load, file, { names = { "w2" } })
    lf.set_memory_limit()
    lu.assertTrue(ok, by_list)
    lu.assertEquals(described(by_list), { w2 = { "f32", {}, 2 } })
    local by_test = lf.load(file, { names = function(n) return n:find "^w" end, dtype = "f16" })
    lu.assertEquals(described(by_test), { w1 = { "f16", {}, 1 }, w2 = { "f16", {}, 2 } })
    lu.assertErrorMsgContains("no 'bug'; did you mean 'big'", lf.load, file, { names = { "bug" } })
    lu.assertErrorMsgContains("a list of strings", lf.load, file, { names = { w1 = true } })
  end)
  lf.save(path "x.npy", lf.ones { 1 })
  lu.assertErrorMsgContains("holds one tensor", lf.load, path "x.npy", { names = { "a" } })
end

function tests.test_an_index_joins_its_shards()
  lf.save(path "1.safetensors", { a = lf.tensor(1), b = lf.tensor(-1) })
  lf.save(path "2.safetensors", { b = lf.tensor(2), unlisted = lf.tensor(3) })
  local function index(second, before)
    local json = '{\r\n"metadata": {}, "weight_map": {"a": "1.safetensors", "b": %s}}'
    return file_of((before or "") .. json:format(second), "model.safetensors.index.json")
  end
  local loaded = lf.load(index('"2.safetensors"', "\u{FEFF}"), { dtype = "bf16" })
  lu.assertEquals(described(loaded), {
    a = { "bf16", {}, 1 }, b = { "bf16", {}, 2 }, unlisted = { "bf16", {}, 3 },
  })
  lu.assertEquals(lf.metadata(loaded), { format = "pt" })
  lu.assertEquals(lf.load(index '"3.safetensors"', { names = { "a" } }).a:item(), 1)
  lf.save(path "4.safetensors", { c = lf.tensor(4) })
  for second, cause in pairs {
    ['"3.safetensors"'] = "3.safetensors: No such file",
    ['"4.safetensors"'] = "4.safetensors has no 'b'",
    ['"../2.safetensors"'] = "not a file in the index's folder",
    ['"/2.safetensors"'] = "not a file in the index's folder",
    ["2"] = "not a file in the index's folder",
    [""] = "not an index of shards: line 2",
  } do
    lu.assertErrorMsgContains(cause, lf.load, index(second))
  end
  lu.assertErrorMsgContains("no weight_map", lf.load, file_of('{"layers": 2}', "config.json"))
end

function tests.test_what_cannot_be_saved_leaves_no_file()
  local t = lf.ones { 1 }
  for cause, call in pairs {
    ["must end in .npy, .npz or .safetensors"] = { "x.csv", t },
    ["holds one tensor"] = { "x.npy", { a = t } },
    ["a table of named tensors"] = { "x.npz", t },
    ["each key must be a name"] = { "x.npz", { t } },
    ["no NUL"] = { "x.npz", { ["a\0b"] = t } },
    ["the entry 'b' must be a tensor, not 3"] = { "x.safetensors", { a = t, b = 3 } },
    ["holds no tensors"] = { "x.npz", {} },
    ["'a': NumPy has no bf16"] = { "x.npz", { a = t:to "bf16" } },
    ["reserves this name"] = { "x.safetensors", { __metadata__ = t } },
    ["not UTF-8"] = { "x.safetensors", { ["\xff"] = t } },
    ["only .safetensors"] = { "x.npz", { a = t }, { metadata = {} } },
    ["strings by name, not 'n' = 7"] = { "x.safetensors", { a = t }, { metadata = { n = 7 } } },
    ["only .npz"] = { "x.npy", t, { compress = true } },
  } do
    lu.assertErrorMsgContains(cause, lf.save, path(call[1]), call[2], call[3])
  end
  lu.assertEquals(shell "ls -A", "")
end

return tests
