-- Builds HTML and SVG. A string is always text; only what `tag` made is taken as markup.
local text = require "report.text"

local markup = {}

---@class Markup
---@field html string

local ENTITIES = {
  ["&"] = "&amp;",
  ["<"] = "&lt;",
  [">"] = "&gt;",
  ['"'] = "&quot;",
  ["'"] = "&#39;",
  ["\0"] = "\u{FFFD}",
}

---@param value string|number
---@return string
local function escaped(value)
  if math.type(value) == "float" then
    return text.number("%.1f", value --[[@as number]])
  end
  return (tostring(value):gsub("[&<>\"'\0]", ENTITIES))
end

---@param content any text, a number, Markup, false, or a list of these
---@param parts string[]
local function add(content, parts)
  if type(content) ~= "table" then
    parts[#parts + 1] = content and escaped(content) or ""
  elseif content.html then
    parts[#parts + 1] = content.html
  else
    for _, child in ipairs(content) do
      add(child, parts)
    end
  end
end

---@param name string
---@param content table its list is the children, and its other keys are attributes
---@return Markup
function markup.tag(name, content)
  local attributes = {}
  for key, value in pairs(content) do
    if type(key) == "string" then
      attributes[#attributes + 1] = (' %s="%s"'):format(key, escaped(value))
    end
  end
  table.sort(attributes)
  local parts = { "<", name, table.concat(attributes), ">" }
  add(table.move(content, 1, #content, 1, {}), parts)
  return { html = table.concat(parts) .. "</" .. name .. ">" }
end

return markup
