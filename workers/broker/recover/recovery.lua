-- Takes entries from an owner that is gone.

local basics = require('broker.lib.basics')
local crashes = require('broker.recover.crashes')
local ending = require('broker.settle.ending')
local failures = require('broker.settle.failures')
local hooks = require('broker.lib.hooks')
local leases = require('broker.lib.leases')
local messages = require('broker.lib.messages')
local notes = require('broker.lib.notes')
local totals = require('broker.lib.totals')

local call = redis.call

local recovery = {}

-- The owner published that this delivery had timed out, and was gone before it could be settled.
local function settle_timeout(queue, entry, timeout, visibility)
  timeout.entry, timeout.by_proxy, timeout.map = entry, true, {}
  timeout.delay = timeout.delay or 0 -- earlier releases published none
  if timeout.reason then return failures.park(queue, timeout, visibility) end
  failures.retry(queue, timeout)
  totals.add(queue, 'errored', 1)
end

-- Returns the message's id if it was parked for a crash.
local function recover_one(queue, row, record, terms)
  local entry, owner, _, count = unpack(row)
  if ending.finish_if_cancelled(queue, entry) then return end
  local timeout = record.overdue and record.overdue[entry]
  if timeout and timeout.count == count then -- it has failed, and is to blame for no crash
    hooks.each('runs_lost', queue, entry, record, { timeouts = 1 })
    if not basics.refusal_of(settle_timeout, queue, entry, timeout, terms.visibility) then
      return
    end
  end
  if record.has_timeouts and not terms.has_ended then
    failures.note_lapse(queue, entry, owner, count)
  end
  if terms.death then return crashes.blame(queue, entry, count, owner, record, terms.death) end
  leases.put_back(queue, entry, count, notes.of(queue, entry))
end

-- Recover up to `limit` of the owner's entries that are `idle` or older. `terms` has the queue's
-- `visibility` timeout, whether the owner is known to have ended, and its `death` if it crashed.
-- Returns how many were moved, and the id of a message that was parked.
function recovery.recover(queue, owner, idle, limit, terms)
  local stream, group = queue.stream, queue.group
  local rows = call('XPENDING', stream, group, 'IDLE', basics.whole(idle), '-', '+', limit, owner)
  if #rows == 0 then return 0 end
  local record = queue:load('workers', owner) or { visibility = idle, seen = 0 }
  if terms.death then
    -- Stored, or else the last of many entries would look as if it had been alone.
    record.crowded = record.crowded or #leases.of(queue, owner, 2) > 1
    queue:save('workers', owner, record)
  end
  local moved, parked = 0, nil
  for _, row in ipairs(rows) do
    moved, parked = moved + 1, recover_one(queue, row, record, terms) or parked
    if messages.has_read_enough() then break end
  end
  return moved, parked
end

-- Deleting a consumer strands what it has pending, so only an empty one may go.
function recovery.remove_if_empty(queue, worker)
  if #leases.of(queue, worker, 1) > 0 then return false end
  call('XGROUP', 'DELCONSUMER', queue.stream, queue.group, worker)
  call('HDEL', queue:key('workers'), worker)
  require('broker.claim.duties').leave(queue, worker)
  return true
end

return recovery
