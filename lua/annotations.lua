-- Reads the editor annotations, which are also the source of help() and docs/reference.md.
--
-- Under types/, a line "-- # Title" starts a section. The comment on a function is its description,
-- then an example between fences, then its tags.
local annotations = {}

local FILES =
  { "lunafuse", "tensor", "elementwise", "reductions", "rows", "convolution", "experiments" }

---@class Parameter
---@field name string
---@field type string
---@field note string
---@field is_optional boolean

---@class Entry
---@field name string
---@field is_method boolean
---@field description string
---@field example string
---@field signature string
---@field parameters Parameter[]
---@field fields Parameter[] of the tables among its parameters
---@field options table<string, table<string, true>> each field's name, with the strings it can be
---@field choices table<string, true> the strings that its parameters can be

---@alias Topic {title: string, [integer]: Entry}

---Splits "type note", where the type may have spaces inside brackets and after a colon.
---@param text string
---@return string type, string note
local function split_type(text)
  local masked = text
  for _, brackets in ipairs { "%b{}", "%b()", "%b<>", ": " } do
    masked = masked:gsub(brackets, function(part)
      return ("_"):rep(#part)
    end)
  end
  local length = #masked:match "^%S*"
  return text:sub(1, length), text:sub(length + 2)
end

---@param text string as it follows the tag of a parameter or a field
---@return Parameter
local function parameter(text)
  local name, mark, rest = text:match "^([^%s?]+)(%??) *(.*)"
  local kind, note = split_type(rest)
  local is_optional = mark == "?" or kind:sub(-1) == "?"
  return { name = name, type = kind:gsub("%?$", ""), note = note, is_optional = is_optional }
end

---@alias Types table<string, Parameter[]|string> the fields of each class, and each alias's meaning

---@param types Types
---@param text string
local function add_types(types, text)
  local fields = {}
  for tag, rest in text:gmatch "%-%-%-@(%a+) ([^\n]*)" do
    if tag == "class" then
      local name, parent = rest:match "^([%w_.]+):? ?([%w_.]*)"
      fields = { parent = rest:find "^%S+:" and parent or nil }
      types[name] = fields
    elseif tag == "field" and rest:find "^[%a_]" then
      fields[#fields + 1] = parameter(rest)
    elseif tag == "alias" then
      types[rest:match "%S+"] = split_type(rest:match "%S+ (.*)" or "")
    end
  end
end

---@param strings table<string, true>
---@param kind string
---@param types Types
---@return table<string, true> strings with those added that the type allows
local function add_strings(strings, kind, types)
  for quote, word in kind:gsub("%b{}", ""):gmatch '("?)([%w_]+)' do
    local meaning = types[word]
    if quote ~= "" then
      strings[word] = true
    elseif type(meaning) == "string" then
      add_strings(strings, meaning, types)
    end
  end
  return strings
end

---@param entry Entry
---@param class string
---@param types Types
local function add_fields(entry, class, types)
  local fields = types[class]
  if type(fields) ~= "table" or class == "Tensor" then
    return
  end
  add_fields(entry, fields["parent"], types)
  for _, field in ipairs(fields) do
    if not entry.options[field.name] then
      entry.options[field.name] = add_strings({}, field.type, types)
      entry.fields[#entry.fields + 1] = field
    end
  end
end

---@param comment string without its dashes
---@param owner string
---@param name string
---@param types Types
---@return Entry
local function new_entry(comment, owner, name, types)
  local prose = ("\n" .. comment):gsub("\n@[^\n]*", "")
  local entry = {
    name = name,
    is_method = owner == "Tensor",
    description = prose:gsub("```.*", ""):match "^%s*(.-)%s*$",
    example = prose:match "```.*```" or "",
    parameters = {},
    fields = {},
    options = {},
    choices = {},
  }
  local names, results = {}, {}
  for text in comment:gmatch "@param ([^\n]*)" do
    local given = parameter(text)
    entry.parameters[#names + 1] = given
    names[#names + 1] = given.name .. (given.is_optional and "?" or "")
    add_strings(entry.choices, given.type, types)
    for class in given.type:gmatch "[%w_.]+" do
      add_fields(entry, class, types)
    end
  end
  for text in comment:gmatch "@return ([^\n]*)" do
    results[#results + 1] = split_type(text)
  end
  local returns = #results > 0 and " -> " .. table.concat(results, ", ") or ""
  entry.signature = ("lf.%s(%s)%s"):format(name, table.concat(names, ", "), returns)
  return entry
end

---@param sections Topic[]
---@param text string
---@param types Types
local function add_sections(sections, text, types)
  local comment = ""
  for line in text:gmatch "[^\n]*" do
    local title, owner, name = line:match "^%-%- # (.*)", line:match "^function (%w+)%.([%w_]+)"
    if title then
      sections[#sections + 1] = { title = title }
    elseif owner == "lf" or owner == "Tensor" then
      table.insert(sections[#sections], new_entry(comment, owner, name, types))
    end
    comment = line:find "^%-%-%-" and comment .. line:sub(4) .. "\n" or ""
  end
end

---@param text_of fun(path: string): string reads a file under lua/
---@return Topic[]
function annotations.read(text_of)
  local types, sections, texts = {}, {}, {}
  for i, name in ipairs(FILES) do
    texts[i] = text_of("types/" .. name .. ".lua")
    add_types(types, texts[i])
  end
  for _, text in ipairs(texts) do
    add_sections(sections, text, types)
  end
  return sections
end

return annotations
