-- The workers and replicas that have lately died, for `status`. A refusal here must not keep their
-- leases from being recovered.
--
--   deaths   JSON with the `kind`, `at` and `replica`, and for a worker its `pid` and `how`.
--            A worker goes by its name, and a replica, whose kind is 'vanished', by its own.

local basics = require('broker.lib.basics')
local now = require('broker.lib.clock').now

local call = redis.call

local deaths = {}

local KEEP, MOST = 600000, 50

local function stored(queue)
  local found = {}
  for name, json in pairs(basics.as_map(call('HGETALL', queue:key('deaths')))) do
    found[name] = cjson.decode(json)
  end
  return found
end

-- The oldest goes, but a worker that keeps crashing does not push out a replica.
local function make_room(queue)
  local first, earliest = nil, math.huge
  for name, death in pairs(stored(queue)) do
    local rank = death.at + (death.kind == 'vanished' and KEEP or 0)
    if rank < earliest then
      first, earliest = name, rank
    end
  end
  call('HDEL', queue:key('deaths'), first)
end

function deaths.note(queue, worker, death)
  basics.refusal_of(function()
    death.at = death.at or now
    queue:save('deaths', death.kind == 'vanished' and death.replica or worker, death)
    call('PEXPIRE', queue:key('deaths'), KEEP)
    if death.kind ~= 'vanished' then require('broker.lib.totals').note_fault(queue, 'died') end
    if call('HLEN', queue:key('deaths')) > MOST then make_room(queue) end
  end)
end

-- A replica that speaks again had only been frozen or cut off.
function deaths.forget_replica(queue, replica)
  redis.pcall('HDEL', queue:key('deaths'), replica)
end

local function has_worker_in(queue, replica)
  for _, worker in ipairs(call('HKEYS', queue:key('workers'))) do
    if string.find(worker, ':' .. replica .. ':', 1, true) then return true end
  end
end

-- Each with its `age` in seconds. A replica that has a worker again is left out.
function deaths.recent(queue)
  local found, _, all = {}, basics.refusal_of(stored, queue)
  for _, death in pairs(all or {}) do
    local is_back = death.kind == 'vanished' and has_worker_in(queue, death.replica)
    if now - death.at < KEEP and not is_back then
      death.age, death.at = math.max(0, now - death.at) / 1000, nil
      found[#found + 1] = death
    end
  end
  return found
end

return deaths
