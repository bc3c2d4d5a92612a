-- The advice for names from other libraries.
local expect = require "support.expect"
local files = require "support.files"
local lf = require "lunafuse"
local lu = require "luaunit"

local tests = {}

local function advice_for(name)
  local ok, message = pcall(function() return lf[name] end)
  lu.assertFalse(ok, name .. " exists now, and needs no advice")
  return message:match "lunafuse has no '.-'; (.*)"
end

-- The library's Lua half is out of a script's reach, so the names are read from its source.
local function every_spelled_name()
  local source = files.read(files.in_repository "lua/misnomers.lua")
  local names = {}
  for list in source:match("SPELLINGS = (%b{})"):gmatch '\n  %["(.-)"%]' do
    for name in list:gmatch "%S+" do names[#names + 1] = name end
  end
  return names
end

local function run(code)
  local x = lf.rand { 4, 4 } + 0.5
  local scope = { lf = lf, math = math, select = select, x = x, y = x:t(), d = 2, n = 2 }
  scope.ids, scope.mask, scope.low, scope.high = lf.arange(1, 4), x:gt(1), 0, 1
  return assert(load("return " .. code, code, "t", scope))()
end

function tests.test_every_spelling_exists_or_runs()
  local names = every_spelled_name()
  lu.assertTrue(#names > 100)
  for _, name in ipairs(names) do
    local advice = advice_for(name)
    local meant = advice:match "^did you mean '(.*)'"
    if meant then
      lu.assertIsFunction(rawget(lf, meant), name)
    else
      lu.assertNotNil(run(advice:match "^write (.*)"), name)
    end
  end
end

function tests.test_messages()
  local x = lf.ones { 2 }
  for code, advice in pairs {
    ["x:std()"] = "script:1: a tensor has no method 'std'; write x:var(d):sqrt()",
    ["lf.tan(x)"] = "script:1: lunafuse has no 'tan'; write x:sin() / x:cos()",
    ["x.ndim"] = "did you mean 'dim'?",
    ["x:add_(1)"] = "only copy and fill change a tensor",
    ["x:copy_(x)"] = "did you mean 'copy'?",
    ["x:masked_fill_(x, 0)"] = "x:copy(x + y); write lf.where(mask, n, x)",
    ["x:backward()"] = "no automatic differentiation",
    ["lf.linalg.norm(x)"] = "no submodules",
    ["lf.float8_e4m3fn"] = 'a dtype is a string, as in x:to "f8_e4m3"',
    ["x:to 'int8'"] = "did you mean 'i8'?",
    ["x:sum { axis = 1 }"] = "a dimension is an argument",
    ["x:mean { dim = 1 }"] = "a dimension is an argument",
    ["x:var { ddof = 0 }"] = "did you mean 'correction'?",
    ["lf.help 'zeros_like'"] = "write lf.zeros(x:shape()",
  } do
    expect.error(load("return (" .. code .. ")", "=script", "t", { lf = lf, x = x }), advice)
  end
  lu.assertEquals({ lf.frobnicate, x.frobnicate, lf[1] }, {})
end

return tests
