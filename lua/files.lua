-- load, save and metadata: choosing names, joining shards, and what a file holds besides tensors.
local arguments = require "arguments"
local core = require "core"
local text = require "report.text"

local fail = arguments.fail

local files = {}

local LOAD_OPTIONS = { dtype = "string", device = "string", names = "table or function" }
local NUL_IN_KEY = "\u{FFFF}" -- see runtime/io/safetensors.c

---@class Contents
---@field tensors table<string, Tensor>
---@field odd table<string, string> for each entry that cannot be a tensor, what is wrong with it
---@field metadata table<string, string>

---By the table that load returned. The tensors are left out, so that they can be collected.
---@type table<table, {odd: table<string, string>, metadata: table<string, string>}>
local extras = setmetatable({}, { __mode = "k" })

---@param path string
---@param list any[]
---@param known table<string, any>
local function check_names(path, list, known)
  for key, name in next, list do
    if math.type(key) ~= "integer" or type(name) ~= "string" then
      fail('names must be a list of strings, as in {"w", "b"}, or a function of a name')
    elseif not known[name] then
      fail("%s has no '%s'%s", path, name, core.suggest(name, known))
    end
  end
end

---@param path string
---@param names string[]|fun(name: string): any
---@param known table<string, any> by the file's names
---@return string[]
local function chosen_names(path, names, known)
  local chosen = {}
  if type(names) == "table" then
    check_names(path, names, known)
    for _, name in next, names do
      chosen[#chosen + 1] = name
    end
    return chosen
  end
  for _, name in ipairs(text.sorted_keys(known)) do
    chosen[#chosen + 1] = names(name) and name or nil
  end
  return chosen
end

---Reads only the file's header.
---@param path string
---@return table<string, any>
local function names_in(path)
  local found, _, names = core.load(path, { device = "cpu" }, {})
  if core.is_tensor(found) then
    fail("%s holds one tensor, which has no name to choose it by", path)
  end
  return names
end

---@param contents Contents
---@param path string
---@param tensors table<string, Tensor>
---@param odd table<string, string>
---@param metadata table<string, string>
local function add_file(contents, path, tensors, odd, _, metadata)
  for name, t in next, tensors do
    contents.tensors[name] = t
  end
  for name, cause in next, odd do
    contents.odd[name] = ("%s: '%s': %s"):format(path, name, cause)
  end
  for key, value in next, metadata do
    contents.metadata[key:gsub(NUL_IN_KEY, "\0")] = value
  end
end

---The file that holds each tensor, by the index that Hugging Face's libraries write.
---@param path string
---@return table<string, string>
local function read_index(path)
  local json, problem = core.read_file(path)
  if not json then
    fail("%s", problem)
  end
  local index, flaw = core.decode_json(((json --[[@as string]]):gsub("^\u{FEFF}", "")))
  local map = index and index.weight_map
  if type(map) ~= "table" then
    fail("%s: not an index of shards: %s", path, flaw or "it has no weight_map")
  end
  local folder, shards = path:match "^(.-)[^/]*$", {}
  for name, file in next, map do
    local is_inside = type(file) == "string" and not ("/" .. file .. "/"):find "/%.%./"
    if type(name) ~= "string" or not is_inside or file:find "^/" then
      local entry = core.describe(name) .. " in " .. core.describe(file)
      fail("%s: it puts %s, which is not a file in the index's folder", path, entry)
    end
    shards[name] = folder .. file
  end
  return shards
end

---@param contents Contents
---@param path string of the index
---@param placement Placement
---@param names (string[]|fun(name: string): any)?
local function add_shards(contents, path, placement, names)
  local shards, wanted = read_index(path), {}
  for _, name in ipairs(names and chosen_names(path, names, shards) or text.sorted_keys(shards)) do
    wanted[shards[name]] = wanted[shards[name]] or {}
    table.insert(wanted[shards[name]], name)
  end
  local order = text.sorted_keys(wanted)
  -- A missing shard is found before gigabytes of the others are read.
  for _, shard in ipairs(order) do
    local known = names_in(shard)
    check_names(shard, wanted[shard], known)
    for name in next, names and {} or known do
      wanted[shard][#wanted[shard] + 1] = not shards[name] and name or nil
    end
  end
  for _, shard in ipairs(order) do
    add_file(contents, shard, core.load(shard, placement, wanted[shard]))
  end
end

---An odd entry raises when it is read. Assigning to it, nil too, replaces it.
---@param odd table<string, string>
---@return table
local function guard_of(odd)
  return {
    __index = function(_, name)
      return odd[name] and error(odd[name], 2)
    end,
    __newindex = function(tensors, name, value)
      rawset(tensors, name, value)
      odd[name] = nil
    end,
  }
end

---@param path string
---@param options? LoadOptions
---@return any
function files.load(path, options)
  options = arguments.options(options, LOAD_OPTIONS)
  local placement, names = { dtype = options.dtype, device = options.device }, options.names
  local contents = { tensors = {}, odd = {}, metadata = {} }
  if type(path) == "string" and path:lower():find "%.json$" then
    add_shards(contents, path, placement, names)
  else
    local wanted = names and chosen_names(path, names, names_in(path))
    local found = { core.load(path, placement, wanted) }
    if core.is_tensor(found[1]) then
      return found[1]
    end
    add_file(contents, path, table.unpack(found))
  end
  local first_odd = text.sorted_keys(contents.odd)[1]
  if first_odd and (type(names) == "table" or not next(contents.tensors)) then
    fail("%s", contents.odd[first_odd])
  end
  extras[contents.tensors] = { odd = contents.odd, metadata = contents.metadata }
  return setmetatable(contents.tensors, first_odd and guard_of(contents.odd))
end

---@param tensors table
---@return table<string, string>
function files.metadata(tensors)
  if not extras[tensors] then
    fail("needs a table that lf.load returned, not %s", core.describe(tensors))
  end
  return extras[tensors].metadata
end

---Keys and values in turn.
---@param metadata any
---@return string[]
local function metadata_list(metadata)
  if type(metadata) ~= "table" then
    fail("metadata must be a table of strings, not %s", core.describe(metadata))
  end
  local entries, list = { format = "pt" }, {} -- transformers needs a format
  for key, value in next, metadata do
    local is_text = type(key) == "string" and type(value) == "string"
    if not (is_text and utf8.len(key) and utf8.len(value)) then
      local entry = core.describe(key) .. " = " .. core.describe(value)
      fail("metadata holds only UTF-8 strings by name, not %s", entry)
    end
    entries[key] = value
  end
  for i, key in ipairs(text.sorted_keys(entries)) do
    list[2 * i - 1], list[2 * i] = key:gsub("\0", NUL_IN_KEY), entries[key]
  end
  return list
end

---@param path string
---@param value Tensor|table<string, Tensor>
---@param options? SaveOptions
function files.save(path, value, options)
  local extra = extras[value] or { odd = {}, metadata = {} }
  for _, name in ipairs(text.sorted_keys(extra.odd)) do
    if rawget(value --[[@as table]], name) == nil then
      fail("an entry would be lost (%s); to leave it out, set it to nil first", extra.odd[name])
    end
  end
  local metadata = type(options) == "table" and options.metadata or extra.metadata
  core.save(path, value, options, metadata_list(metadata))
end

return files
