-- The tallies that workers have open: see tally.py.
--
--   figures:open   'MOMENT WORKER' -> MessagePack: task -> its row

local periods = require('features.figures.periods')

local call = redis.call

local tallies = {}

-- One worker leaves at a time. There are more if a release that keeps no figures saw them go.
local MOST_CLOSED = 3

function tallies.key(queue)
  return queue:key('figures:open')
end

-- When it was opened, and by which worker.
function tallies.origin(name)
  local moment, worker = string.match(name, '^(%d+) (.*)$')
  return tonumber(moment), worker
end

function tallies.close(queue, name, packed)
  if call('HDEL', tallies.key(queue), name) == 0 then return end
  local moment = tallies.origin(name)
  periods.add(queue, moment, cmsgpack.unpack(packed))
end

function tallies.close_abandoned(queue)
  local names, is_present, closed = call('HKEYS', tallies.key(queue)), {}, 0
  for _, worker in ipairs(#names > 0 and call('HKEYS', queue:key('workers')) or {}) do
    is_present[worker] = true
  end
  for _, name in ipairs(names) do
    if closed < MOST_CLOSED and not is_present[select(2, tallies.origin(name))] then
      tallies.close(queue, name, call('HGET', tallies.key(queue), name))
      closed = closed + 1
    end
  end
end

return tallies
