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

queue:allow_when_full()
local any_put_back = false
queue:survey('cancelled', 'notes', 'errors', 'failing', 'retries')

local function failures()
  return require('broker.settle.failures')
end

-- On a full server, an ack that stores more than it frees may have to wait.
local function has_room(lease, size)
  local stored = (lease.stored or 0)
    + #lease.result
    + ((lease.keep or 0) > 0 and memory.BYTES_PER_RECORD or 0)
  return stored <= size or memory.overdraw(queue, stored - size)
end

-- Each settles one lease, and may return a result other than 'done'.
local actions = {}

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
  leases.put_back(queue, lease.entry, lease.count, notes.of(queue, lease.entry))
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

-- Columns cost both sides far less than a table for each lease, so only what is rare comes as one.
local function lease_at(at)
  local entry, map = args.entries[at], args.maps[at]
  local lease = {
    entry = entry,
    id = map[ID] or entry,
    count = args.counts[at],
    map = map,
    task = args.tasks[at],
    keep = args.keeps[at],
    result = args.results[at],
    summary = args.summaries[at],
    at = at,
  }
  if not args.details[at] then return lease end
  for name, value in pairs(args.details[at]) do
    lease[name] = value
  end
  if lease.error then lease.error_parts = args.error_parts end
  return lease
end

local results, outcomes = {}, {}

local function report(lease, result)
  if result then
    results[#results + 1] = { lease.at - 1, result }
  elseif lease.outcome or not lease.action then
    local outcome = lease.outcome or 'processed'
    outcomes[outcome] = (outcomes[outcome] or 0) + 1
  end
end

local function settle_alone(lease)
  if ending.finish_if_cancelled(queue, lease.entry, lease) then return 'cancelled' end
  return actions[lease.action](lease)
end

local is_over = {}
for _, entry in ipairs(select(2, leases.confirm(queue, args.worker, args.entries, args.counts))) do
  is_over[entry] = true
end

-- Acks, which have no `action`, and retries are settled in batches.
local acks, retries, any_cancelled = {}, {}, queue:uses('cancelled')
for at = 1, #args.entries do
  local lease = lease_at(at)
  local is_cancelled = any_cancelled and leases.is_cancelled(queue, lease.entry)
  if is_over[lease.entry] then
    report(lease, 'refused')
    if lease.is_timeout then failures().count_late_timeout(queue, args.worker, lease) end
  elseif is_cancelled or (lease.action and lease.action ~= 'wait') then
    local refusal, result = basics.refusal_of(settle_alone, lease)
    report(lease, refusal and { refusal } or result)
  elseif lease.action then
    retries[#retries + 1] = lease
  elseif queue.is_full and not has_room(lease, args.sizes[at]) then
    report(lease, 'no_room')
  else
    acks[#acks + 1] = lease
  end
  is_over[lease.entry] = true -- in case it is listed twice
end

local refusal = #retries > 0 and basics.refusal_of(failures().retry_all, queue, retries)
for _, lease in ipairs(retries) do
  report(lease, (refusal or lease.refusal) and { refusal or lease.refusal })
end
ending.finish_all(queue, acks, 'acked')
for _, lease in ipairs(acks) do
  report(lease, lease.refusal and { lease.refusal })
end

for outcome, amount in pairs(outcomes) do
  totals.add(queue, outcome, amount)
end
if any_put_back then waking.wake_one(queue) end
return { results, hooks.first('has_ready', queue) and 1 or 0 }
