-- lunafuse's half of gpt2.py, which writes requests to its input and times the replies.
--
--   lunafuse gpt2.lua MODEL.safetensors DTYPE
package.path = arg[0]:gsub("[^/]*$", "../examples/?.lua;", 1) .. package.path
local lf = require "lunafuse"
local GPT2 = require "gpt2_model"

local model = GPT2.load(arg[1], arg[2])
local prompt ---@type integer[]

---@type table<string, fun(argument: string): string?>
local actions = {}

function actions.prompt(path) prompt = lf.load(path):totable() end

function actions.logits(path)
  lf.save(path, model:forward(prompt, model:new_cache(#prompt), 0):to "f32")
end

function actions.generate(count)
  return table.concat(model:generate(prompt, assert(math.tointeger(count))), " ")
end

for line in io.lines() do
  local action, argument = line:match "(%S+) (.*)"
  io.write(actions[action](argument) or "", "\n"):flush()
end
