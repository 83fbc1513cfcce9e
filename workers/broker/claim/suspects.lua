-- A poll's part in running suspects alone. A worker gives `alone_for` once it has its replica's
-- answer: for how long nothing else will run there, which is 0 if others did not finish in time.

local crashes = require('broker.recover.crashes')
local leases = require('broker.lib.leases')
local lifetimes = require('broker.lib.lifetimes')
local notes = require('broker.lib.notes')
local now = require('broker.lib.clock').now

local call = redis.call

local suspects = {}

local LOCK_MILLIS, MOST_LOOKED_AT = 3000, 50

local function is_another_workers(poll, lock)
  return lifetimes.is_locked(poll.queue, lock, LOCK_MILLIS)
    and call('GET', poll.queue:key(lock)) ~= poll.worker
end

local function take_lock(poll, lock)
  return not is_another_workers(poll, lock)
    and call('SET', poll.queue:key(lock), poll.worker, 'PX', LOCK_MILLIS)
end

-- Of those that may run now, the one that began last before, and its terms. Only one replica at a
-- time empties itself.
local function next_suspect(poll)
  local may_have_replica = poll.args.alone_for or not is_another_workers(poll, 'clearing')
  local best, its_terms
  for _, row in ipairs(leases.of(poll.queue, leases.SUSPECTS, MOST_LOOKED_AT)) do
    local terms = crashes.terms_in(notes.of(poll.queue, row[1]) or {})
    local may_run = now >= (terms.not_before or 0) and (may_have_replica or not terms.wait)
    if may_run and (not best or (terms.last_began or 0) > (its_terms.last_began or 0)) then
      best, its_terms = row, terms
    end
  end
  return best, its_terms
end

-- A suspect must run in an empty worker, and one busy worker stops claiming to become that. Returns
-- the poll's state if it is to claim nothing else.
function suspects.take(poll)
  local queue, worker, alone_for = poll.queue, poll.worker, poll.args.alone_for
  local row, terms = next_suspect(poll)
  if not row then return end
  if poll.args.holding > 0 then return take_lock(poll, 'making-room') and 'making_room' end
  call('DEL', queue:key('making-room'))
  if terms.wait and not alone_for then
    take_lock(poll, 'clearing')
    poll.needs_replica = { terms.wait, terms.keep }
    poll:again_by(now + 50)
    return 'clearing'
  end
  if terms.wait then call('DEL', queue:key('clearing')) end
  local entry, count = row[1], row[4]
  poll:take(entry, count)
  if poll.claimed > 0 then crashes.open_trial(queue, entry, worker, count + 1) end
  if poll.bytes > crashes.DANGEROUS_BYTES then
    crashes.begin_trial(queue, entry, worker, count + 1, alone_for)
  end
  poll:again_by(now)
  return 'alone'
end

return suspects
