-- Joins the reports of a sweep's shards into what one run would have given.
local format = require "report.format"

---@class Part
---@field path string
---@field report Report

---@param parts Part[]
---@return Part[]? ordered, string? problem
local function one_of_each(parts)
  local count, ordered, missing = parts[1].report.shard.count, {}, {}
  for _, part in ipairs(parts) do
    local shard = part.report.shard
    if shard.count ~= count or shard.index < 1 or shard.index > count then
      return nil,
        ("%s is shard %d/%d, but %s is one of %d"):format(
          part.path,
          shard.index,
          shard.count,
          parts[1].path,
          count
        )
    elseif ordered[shard.index] then
      return nil,
        ("%s and %s are both shard %d/%d"):format(
          ordered[shard.index].path,
          part.path,
          shard.index,
          count
        )
    end
    ordered[shard.index] = part
  end
  for index = 1, math.min(count, #parts + 20) do
    missing[#missing + 1] = not ordered[index] and index .. "/" .. count or nil
  end
  if #missing > 0 then
    return nil,
      ("missing shard%s %s"):format(#missing > 1 and "s" or "", table.concat(missing, ", "))
  end
  return ordered
end

---@param record Record?
---@return string
local function outline(record)
  return record and ("'%s' of %d cases"):format(record.name, record.case_count) or "nothing"
end

---@param records Record[] one experiment, from each shard
---@return Record? record, string? problem
local function join(records)
  local first, cases = records[1], {}
  if first.kind == "tuning" then -- each shard has done all of it, and any may have failed
    for _, record in ipairs(records) do
      if not record.ok then
        return record
      end
    end
    return first
  end
  local joined = {
    name = first.name,
    kind = first.kind,
    baselines = first.baselines,
    case_count = first.case_count,
    machines = {},
    sources = {},
    rows = {},
  }
  for _, record in ipairs(records) do
    for _, rows in ipairs(format.by_case(record)) do
      cases[rows[1].case_index] = rows
    end
    for _, row in ipairs(record.rows) do
      row.machine = row.machine + #joined.machines
    end
    table.move(record.machines, 1, #record.machines, #joined.machines + 1, joined.machines)
    for digest, source in pairs(record.sources) do
      joined.sources[digest] = source
    end
  end
  for index = 1, joined.case_count do
    if not cases[index] then
      return nil, ("no shard has case %d of '%s'"):format(index, joined.name)
    end
    table.move(cases[index], 1, #cases[index], #joined.rows + 1, joined.rows)
  end
  joined.ok = format.is_ok(joined, false)
  return joined
end

---@param parts Part[]
---@return Record[]? records, string? problem
local function merge(parts)
  local ordered, problem = one_of_each(parts)
  if not ordered then
    return nil, problem
  end
  local merged = {}
  for number = 1, math.huge do
    local records, expected = {}, outline(ordered[1].report.experiments[number])
    for i, part in ipairs(ordered) do
      records[i] = part.report.experiments[number]
      if outline(records[i]) ~= expected then
        return nil,
          (
            "as experiment %d, %s has %s but %s has %s; did one stop early, or run "
            .. "another script?"
          ):format(number, ordered[1].path, expected, part.path, outline(records[i]))
      end
    end
    if not records[1] then
      return merged
    end
    merged[number], problem = join(records)
    if problem then
      return nil, problem
    end
  end
end

return { merge = merge }
