-- The fleet's settlements by outcome, for the rates in `status`.

local totals = {}

local KEEP = 3600000

-- A refusal must not fail the step.
function totals.add(queue, outcome, amount)
  if type(redis.pcall('HINCRBY', queue:key('totals'), outcome, amount)) == 'number' then
    redis.pcall('PEXPIRE', queue:key('totals'), KEEP)
  end
end

return totals
