-- The fleet's settlements by outcome, for the rates in `status`.

local totals = {}

local KEEP = 3600000

-- A refusal must not fail the step.
function totals.add(queue, outcome, amount)
  if type(redis.pcall('HINCRBY', queue:key('totals'), outcome, amount)) == 'number' then
    redis.pcall('PEXPIRE', queue:key('totals'), KEEP)
    if outcome == 'parked' then totals.note_fault(queue, 'parked') end
  end
end

-- Keeps the number of successes so far, by which `status` can tell that there have been more since.
function totals.note_fault(queue, kind)
  local successes = redis.pcall('HGET', queue:key('totals'), 'processed')
  if type(successes) ~= 'string' then return end
  redis.pcall('HSET', queue:key('totals'), 'processed:' .. kind, successes)
end

return totals
