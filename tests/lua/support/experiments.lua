-- A small experiment for tests to vary, and a way to run it without printing.
local lf = require "lunafuse"

local experiments = {}

function experiments.model(x, w)
  return lf.relu((lf.linear(x, w) - 2) * 1.5)
end

-- `changes` replaces or adds keys.
function experiments.spec(changes)
  local spec = {
    name = "test",
    cases = { { m = 33 } },
    inputs = function(c)
      return lf.randn { c.m, 64 }, lf.randn { 17, 64 }
    end,
    reference = experiments.model,
  }
  for key, value in pairs(changes) do
    spec[key] = value
  end
  return spec
end

-- Returns what f printed, and then its results.
function experiments.quietly(f, ...)
  local loud, lines = print, {}
  rawset(_G, "print", function(text)
    lines[#lines + 1] = text
  end)
  local results = table.pack(pcall(f, ...))
  rawset(_G, "print", loud)
  if not results[1] then
    error(results[2], 0)
  end
  return table.concat(lines, "\n"), table.unpack(results, 2, results.n)
end

-- Returns the rows by candidate, whether the experiment is ok, and what it printed.
function experiments.run(changes)
  local text, result = experiments.quietly(lf.experiment, experiments.spec(changes))
  local rows = {}
  for _, row in ipairs(result.rows) do
    rows[row.candidate] = row
  end
  return rows, result.ok, text
end

-- Each entry is a candidate, the verdict that it must get, and perhaps a part of the reason.
function experiments.expect_verdicts(entries, changes)
  local lu, all = require "luaunit", { candidates = {} }
  for key, value in pairs(changes or {}) do
    all[key] = value
  end
  for name, entry in pairs(entries) do
    all.candidates[name] = entry[1]
  end
  local rows, _, text = experiments.run(all)
  for name, entry in pairs(entries) do
    lu.assertEquals(rows[name].verdict, entry[2], name .. " in\n" .. text)
    lu.assertStrContains(rows[name].reason or "", entry[3] or "")
    local is_timed = entry[2] == "pass" or entry[2] == "inconclusive"
    lu.assertEquals(rows[name].seconds ~= nil, is_timed, name)
    lu.assertEquals(rows[name].rank ~= nil, entry[2] == "pass", name)
  end
  return rows
end

return experiments
