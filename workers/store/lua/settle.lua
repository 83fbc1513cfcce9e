-- Settle leases in any way, each only if the worker still owns that delivery.
-- ARGV[3] lists each `SettleRequest`, as JSON. ARGV[2] has their follow-ups' fields and results.
-- Returns for each 'done', 'parked', 'cancelled', 'refused' if it is not the worker's, 'no_room' for
-- an ack that must wait for memory, why it was not parked and waits instead, or else {what Redis
-- refused}. With them it returns whether the worker should poll next.
-- uses: joins failures memory

local is_full = begin_and_ask_if_full()
local any_put_back = false

local actions = {}

function actions.ack(lease)
  if is_full and lease.growth and not overdraw(lease.growth) then return 'no_room' end
  lease.result = lease.result and sent_data(unpack(lease.result))
  if not (lease.follow_ups or lease.joins) then return end_message(lease, 'acked') end
  local follow_ups, joins = lease.follow_ups or {}, lease.joins or {}
  require_room_for(follow_ups)
  for _, join in ipairs(joins) do
    require_new_join(join)
  end
  end_message(lease, 'acked', function()
    for _, each in ipairs(follow_ups) do
      within(each.queue, add, sent_fields(each), each.terms)
    end
    for _, join in ipairs(joins) do
      store_join(join)
      start_members(join, true)
    end
  end)
end

actions.wait, actions.park = retry_after_run, park_after_run

function actions.invalid(lease)
  local note = note_after_run(lease.entry, lease)
  note.invalid = lease.reason
  note.invalid_since = math.min(note.invalid_since or now, now)
  if now - note.invalid_since >= args.invalid_timeout then return actions.park(lease) end
  wait(lease, note)
end

function actions.expire(lease)
  end_message(lease, 'expired')
end

function actions.release(lease)
  put_back(lease.entry, lease.count)
  any_put_back = true
end

function actions.interrupt(lease)
  local note = note_of(lease.entry) or {}
  note.interruptions = (note.interruptions or 0) + 1
  save(key('notes'), lease.entry, note)
  actions.release(lease)
end

local function uncount_starts(lease)
  if lease.start then redis.pcall('LREM', key('starts'), -1, lease.start) end
  local partition = lease.counted_at and field_of(fields_at(lease.entry) or {}, PARTITION)
  if not partition then return end
  redis.pcall('LREM', key('starts:' .. partition_named(partition)), -1, lease.counted_at)
end

-- No handler saw this delivery, so its number is used again, and its place under the rates.
function actions.give_back(lease)
  put_back(lease.entry, lease.count - 1, note_of(lease.entry))
  uncount_starts(lease)
  any_put_back = true
end

local function settle(lease)
  if end_if_cancelled(lease.entry, lease.progress, lease.keep) then return 'cancelled' end
  return actions[lease.action](lease)
end

local results, outcomes = {}, {}
local requests = cjson.decode(ARGV[3])
local held = counts_held_by(args.worker, pending_of(args.worker, #requests, requests[1].entry))
for at, lease in ipairs(requests) do
  results[at] = 'refused'
  if held[lease.entry] ~= lease.count then
    uncount_crash(args.worker, lease.entry)
    if lease.is_timeout then count_late_timeout(args.worker, lease) end
  else
    held[lease.entry] = false -- in case it is listed twice
    local refusal, result = refusal_of(settle, lease)
    results[at] = refusal and { refusal } or result or 'done'
  end
  if results[at] == 'done' and lease.outcome then
    outcomes[lease.outcome] = (outcomes[lease.outcome] or 0) + 1
  end
end
store_retries()
for outcome, amount in pairs(outcomes) do
  count_outcome(outcome, amount)
end
if any_put_back then wake_all() end
return { results, needs_poll() and 1 or 0 }
