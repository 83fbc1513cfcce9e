-- Settle leases in any way, each only if the worker still owns that delivery.
-- `requests` are those of `SettleRequest`, and the fields of follow-ups come after the arguments.
-- Returns, for each: 'done', 'parked', 'refused', or 'blocked' if a follow-up cannot be stored.
-- uses: ending

local any_put_back = false

-- The run did not crash its worker, so crashes that the message shared stop counting against it.
local function note_after_run(lease)
  local note = load(key('notes'), lease.entry) or {}
  note.suspected, note.isolate = nil, nil
  if lease.error then note.failures, note.error = (note.failures or 0) + 1, lease.error end
  return note
end

local function wait(lease, note)
  if next(note) then
    save(key('notes'), lease.entry, note)
  else
    call('HDEL', key('notes'), lease.entry)
  end
  hand_to(WAITING, lease.entry, lease.count, 0)
  set_due('retries', lease.entry, now + lease.delay + 1)
end

local actions = {}

function actions.ack(lease)
  local follow_ups = lease.follow_ups or {}
  -- Scripts do not roll back, so find out first.
  for _, message in ipairs(follow_ups) do
    local kind = call('TYPE', message.queue.stream).ok
    if kind ~= 'stream' and kind ~= 'none' then return 'blocked' end
  end
  end_message(lease, 'acked')
  for _, message in ipairs(follow_ups) do
    add(message.queue, {unpack(ARGV, 1 + message.first, 1 + message.last)}, message.terms)
  end
end

function actions.wait(lease)
  local note = note_after_run(lease)
  note.invalid_since = nil
  wait(lease, note)
end

function actions.park(lease)
  park(lease.entry, lease.count, note_after_run(lease), lease.reason)
  return 'parked'
end

function actions.invalid(lease)
  local note = note_after_run(lease)
  note.invalid_since = note.invalid_since or now
  if now - note.invalid_since >= args.invalid_timeout then return actions.park(lease) end
  wait(lease, note)
end

function actions.release(lease)
  put_back(lease.entry, lease.count)
  any_put_back = true
end

-- No handler saw this delivery, so its number is used again, and its place under the rate.
function actions.give_back(lease)
  if lease.counted_at then call('LREM', key('starts'), -1, lease.counted_at) end
  put_back(lease.entry, lease.count - 1, load(key('notes'), lease.entry))
  any_put_back = true
end

allow_when_full()
local results, outcomes = {}, {}
for at, lease in ipairs(args.requests) do
  results[at] = 'refused'
  if confirm_lease(args.worker, lease.entry, lease.count) then
    results[at] = actions[lease.action](lease) or 'done'
  end
  if results[at] == 'done' and lease.outcome then
    outcomes[lease.outcome] = (outcomes[lease.outcome] or 0) + 1
  end
end
for outcome, amount in pairs(outcomes) do count_outcome(outcome, amount) end
if any_put_back then wake_all() end
return results
