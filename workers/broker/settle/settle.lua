local queue, args = ...
local ID = require('broker.lib.fields').ID
local basics = require('broker.lib.basics')
local ending = require('broker.settle.ending')
local hooks = require('broker.lib.hooks')
local leases = require('broker.lib.leases')
local memory = require('broker.lib.memory')
local notes = require('broker.lib.notes')
local totals = require('broker.lib.totals')
local waking = require('broker.lib.waking')

local NO_FIELDS = {}

local is_full = memory.begin_and_ask_if_full(queue)
local acked, any_put_back = {}, false

local function failures()
  return require('broker.settle.failures')
end

local actions = {}

function actions.ack(lease)
  if is_full and lease.growth and not memory.overdraw(queue, lease.growth) then return 'no_room' end
  ending.release(queue, lease, 'acked')
  acked[#acked + 1] = lease
end

function actions.wait(lease)
  return failures().retry(queue, lease)
end

function actions.park(lease)
  return failures().park(queue, lease, args.visibility)
end

function actions.invalid(lease)
  return failures().invalid(queue, lease, args.invalid_timeout, args.visibility)
end

function actions.expire(lease)
  ending.finish(queue, lease, 'expired')
end

function actions.release(lease)
  leases.put_back(queue, lease.entry, lease.count)
  any_put_back = true
end

function actions.interrupt(lease)
  local note = notes.of(queue, lease.entry) or {}
  note.interruptions = (note.interruptions or 0) + 1
  queue:save('notes', lease.entry, note)
  actions.release(lease)
end

-- No handler saw this delivery, so its number is used again.
function actions.give_back(lease)
  leases.put_back(queue, lease.entry, lease.count - 1, notes.of(queue, lease.entry))
  hooks.each('given_back', queue, lease)
  any_put_back = true
end

local function settle(lease)
  local entry, map = lease.entry, lease.map or NO_FIELDS
  if ending.finish_if_cancelled(queue, entry, lease.progress, lease.keep) then
    return 'cancelled'
  end
  lease.id, lease.map = map[ID] or entry, map
  if lease.error then lease.error_parts = args.error_parts end
  return actions[lease.action](lease)
end

local entries, counts, is_over = {}, {}, {}
for at, lease in ipairs(args.leases) do
  entries[at], counts[at] = lease.entry, lease.count
end
for _, entry in ipairs(select(2, leases.confirm(queue, args.worker, entries, counts))) do
  is_over[entry] = true
end

local results, outcomes = {}, {}
for at, lease in ipairs(args.leases) do
  if is_over[lease.entry] then
    results[at] = 'refused'
    if lease.is_timeout then failures().count_late_timeout(queue, args.worker, lease) end
  else
    is_over[lease.entry] = true -- in case it is listed twice
    local refusal, result = basics.refusal_of(settle, lease)
    results[at] = refusal and { refusal } or result or 'done'
  end
  if results[at] == 'done' and lease.outcome then
    outcomes[lease.outcome] = (outcomes[lease.outcome] or 0) + 1
  end
end
ending.remove(queue, acked)
for outcome, amount in pairs(outcomes) do
  totals.add(queue, outcome, amount)
end
if any_put_back then waking.wake_all(queue) end
return { results, hooks.first('has_ready', queue) and 1 or 0 }
