-- Continues a list of token ids with GPT-2. For "Hello, my name is":
--   lunafuse scripts/examples/gpt2.lua model.safetensors 20 15496 11 616 1438 318
-- The weights are at https://huggingface.co/openai-community/gpt2.
package.path = arg[0]:gsub("gpt2%.lua$", "?.lua;") .. package.path
local GPT2 = require "gpt2_model"

local numbers = {}
for word in table.concat(arg, " ", 2):gmatch "[^%s,%[%]]+" do
  local number = word:find "^%d+$" and math.tointeger(word)
  numbers[#numbers + 1] = assert(number, ("'%s' is not a whole number"):format(word))
end
if #numbers < 2 then
  io.stderr:write "usage: lunafuse gpt2.lua MODEL.safetensors COUNT ID...\n"
  os.exit(2)
end

local count, model = table.remove(numbers, 1), GPT2.load(arg[1])
local largest, known = math.max(table.unpack(numbers)), #model.weights["wte.weight"]
assert(largest < known, ("the model has no token %d; its last is %d"):format(largest, known - 1))
print(table.concat(model:generate(numbers, count), " "))
