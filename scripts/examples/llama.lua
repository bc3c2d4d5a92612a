-- Continues a list of token ids with a Llama-style model. For "The capital of France is":
--   lunafuse scripts/examples/llama.lua FOLDER 20 504 3575 282 4649 314
-- The folder is https://huggingface.co/HuggingFaceTB/SmolLM2-135M-Instruct, for example.
-- With top_p=0.9, temperature=0.8 or seed=1 among the arguments, it samples.
package.path = arg[0]:gsub("llama%.lua$", "?.lua;") .. package.path
local Llama = require "llama_model"
local lf = require "lunafuse"

local SETTINGS = { top_p = true, temperature = true, seed = true }
local numbers, sampling = {}, {}
for word in table.concat(arg, " ", 2):gmatch "[^%s,%[%]]+" do
  local name, value = word:match "^(.-)=(.*)$"
  if SETTINGS[name] then
    sampling[name] = assert(tonumber(value), name .. " must be a number")
    sampling.temperature = sampling.temperature or 1
  else
    local number = word:find "^%d+$" and math.tointeger(word)
    numbers[#numbers + 1] = assert(number, ("'%s' is not a whole number"):format(word))
  end
end
if #numbers < 2 then
  io.stderr:write "usage: lunafuse llama.lua FOLDER COUNT ID... [SETTING=NUMBER]...\n"
  os.exit(2)
end

lf.seed(sampling.seed or os.time())
for id in Llama.load(arg[1]):generate(numbers, table.remove(numbers, 1), sampling) do
  io.stdout:write(id, " "):flush()
end
print()
