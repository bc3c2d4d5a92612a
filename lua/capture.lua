-- A function recorded once and replayed. The steps address the tensors that it was recorded on.
local arguments = require "arguments"
local core = require "core"

---@param given any
---@param captured any
---@param place integer
local function check_replacement(given, captured, place)
  if not core.is_tensor(captured) then
    local was, now = core.describe(captured), core.describe(given)
    arguments.fail(
      "argument %d is %s, but is frozen at %s; to vary it, make it a tensor",
      place,
      now,
      was
    )
  end
  arguments.tensor(given, "argument " .. place)
  local function form(t)
    return ("%s %s on %s"):format(t:dtype(), arguments.shape_text(t), t:device())
  end
  if form(given) ~= form(captured) then
    arguments.fail("argument %d is %s, but was captured as %s", place, form(given), form(captured))
  end
end

---@class Swap a tensor that stands in for a captured one during a replay
---@field given Tensor
---@field captured Tensor
---@field incoming Tensor a copy of `given`, which may itself be a captured tensor
---@field saved Tensor what `captured` held

---The value, with a copy in place of each tensor in it that shares memory with `captured`.
---@param value any
---@param captured Tensor
---@param seen table<table, table>
---@return any
local function detached(value, captured, seen)
  if core.is_tensor(value) then
    return core.shares_memory(value, captured) and value:clone() or value
  elseif type(value) ~= "table" or seen[value] then
    return seen[value] or value
  end
  seen[value] = value
  local copy, differs = {}, false
  for key, entry in next, value do
    copy[key] = detached(entry, captured, seen)
    differs = differs or (type(entry) ~= "number" and not rawequal(copy[key], entry))
  end
  seen[value] = differs and setmetatable(copy, getmetatable(value)) or value
  return seen[value]
end

-- Closing a list of swaps puts back what their captured tensors held, after an error too.
local RESTORES = {
  __close = function(swaps)
    for _, swap in ipairs(swaps) do
      swap.captured:copy(swap.saved)
      swap.saved:free()
    end
  end,
}

---Copies the stand-ins in for one replay. The captured tensors get their own values back, and what
---the function writes to an argument reaches the tensor that was passed.
---@param recording Recording
---@param swaps Swap[]
---@param results table packed
---@return table results
local function replay_with(recording, swaps, results)
  for _, swap in ipairs(swaps) do
    swap.saved, swap.incoming = swap.captured:clone(), swap.given:clone()
  end
  do
    local replaced <close> = setmetatable({}, RESTORES)
    for i, swap in ipairs(swaps) do
      swap.captured:copy(swap.incoming)
      replaced[i] = swap
    end
    core.replay(recording)
    for _, swap in ipairs(swaps) do
      results = detached(results, swap.captured, {})
      if core.writes_to(recording, swap.captured) then
        swap.incoming:copy(swap.captured)
      end
    end
  end
  for _, swap in ipairs(swaps) do
    if core.writes_to(recording, swap.captured) then
      swap.given:copy(swap.incoming)
    end
    swap.incoming:free()
  end
  return results
end

---Each stand-in is a copy, so it could not see a write through another argument.
---@param recording Recording
---@param captured table packed
---@param given table the replay's arguments
---@param place integer
local function check_not_shared(recording, captured, given, place)
  for other = 1, captured.n do
    local t, passed = captured[other], given[other] or captured[other]
    if other ~= place and core.is_tensor(t) and core.is_tensor(passed) then
      if core.shares_memory(t, captured[place]) then
        arguments.fail(
          "argument %d cannot be replaced, as it was captured sharing memory with argument %d",
          place,
          other
        )
      end
      if
        core.shares_memory(passed, given[place])
        and (core.writes_to(recording, t) or core.writes_to(recording, captured[place]))
      then
        arguments.fail(
          "arguments %d and %d share memory, and one is written to; pass a clone",
          place,
          other
        )
      end
    end
  end
end

---@param f function
---@param ... any
---@return function
local function capture(f, ...)
  local captured = table.pack(...)
  local recorded = table.pack(core.record(f, ...))
  local recording, results = recorded[1], table.pack(table.unpack(recorded, 2, recorded.n))
  return core.named("replay", function(...)
    local swaps
    for place = 1, select("#", ...) do
      local given = select(place, ...)
      if given ~= captured[place] then
        check_replacement(given, captured[place], place)
        check_not_shared(recording, captured, { ... }, place)
        swaps = swaps or {}
        swaps[#swaps + 1] = { given = given, captured = captured[place] }
      end
    end
    if swaps then
      return table.unpack(replay_with(recording, swaps, results), 1, results.n)
    end
    core.replay(recording)
    return table.unpack(results, 1, results.n)
  end)
end

return { capture = capture }
