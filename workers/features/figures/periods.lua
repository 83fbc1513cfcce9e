-- The fleet's figures, for each minute, quarter of an hour and hour.
--
--   figures:STEP:START   task -> its row, for the STEP milliseconds from START
--
-- A row is as in figures.py: five counts, the seconds in all, the longest time, and the buckets.

local lifetimes = require('broker.lib.lifetimes')
local now = require('broker.lib.clock').now
local whole = require('broker.lib.basics').whole

local call = redis.call

local periods = {}

local MINUTE, HOUR = 60000, 3600000
local SCALES = {
  { step = MINUTE, span = HOUR },
  { step = 15 * MINUTE, span = 24 * HOUR },
  { step = HOUR, span = 7 * 24 * HOUR },
}
local SECONDS, LONGEST, BUCKETS = 6, 7, 8
local MOST_TASKS, OTHERS = 500, '(others)'

function periods.key(queue, step, start)
  return queue:key('figures:' .. whole(step) .. ':' .. whole(start))
end

-- The length of the shortest periods that reach so far back.
function periods.step_for(span)
  for _, scale in ipairs(SCALES) do
    if span <= scale.span then return scale.step end
  end
end

-- The row of so many runs that failed, and whose times nobody knows.
function periods.row_of_lost(timed_out, crashed)
  return { 0, timed_out + crashed, timed_out, crashed, 0, 0, 0, {} }
end

local function sum_of(packed, row)
  if not packed then return cmsgpack.pack(row) end
  local sum = cmsgpack.unpack(packed)
  for at = 1, SECONDS do
    sum[at] = sum[at] + row[at]
  end
  sum[LONGEST] = math.max(sum[LONGEST], row[LONGEST])
  for bucket, count in pairs(row[BUCKETS]) do
    sum[BUCKETS][bucket] = (sum[BUCKETS][bucket] or 0) + count
  end
  return cmsgpack.pack(sum)
end

-- Returns whether the period has gained a name, as a new one does.
local function add_to(key, tasks, rows)
  local stored, sums, room = call('HMGET', key, OTHERS, unpack(tasks)), {}, nil
  for at, task in ipairs(tasks) do
    local before = stored[at + 1]
    if not before and task ~= OTHERS then room = (room or MOST_TASKS - call('HLEN', key)) - 1 end
    if task == OTHERS or (not before and room < 0) then
      sums[OTHERS] = sum_of(sums[OTHERS] or stored[1], rows[task])
    else
      sums[task] = sum_of(before, rows[task])
    end
  end
  local flat = {}
  for task, sum in pairs(sums) do
    flat[#flat + 1], flat[#flat + 2] = task, sum
  end
  call('HSET', key, unpack(flat))
  return room ~= nil or (sums[OTHERS] and not stored[1])
end

-- Add the `rows`, by task, of runs that ended at that `moment`.
function periods.add(queue, moment, rows)
  local tasks = {}
  for task in pairs(rows) do
    tasks[#tasks + 1] = task
  end
  for _, scale in ipairs(#tasks > 0 and SCALES or {}) do
    local start = moment - moment % scale.step
    local key, needed_until = periods.key(queue, scale.step, start), start + scale.step + scale.span
    local may_be_new = needed_until > now and add_to(key, tasks, rows)
    if may_be_new then lifetimes.expire_at(queue, key, needed_until) end
  end
end

return periods
