-- What one poll has claimed, and the claiming of entries that are pending under a holding consumer.
-- uses: adding rate

local worker, limits = args.worker, args.partition_limits
-- How many it has `claimed`. The reply has five `details` of each, and then all their fields, since
-- a list for each claim would cost Redis far more to send.
local claimed, claimed_bytes, details, all_fields = 0, 0, {}, {}
-- The id and the task of each message that it has ended, and how.
local ended = {}
local room = math.min(args.want, MAX_ENTRIES)
-- Messages that a poll looks at and does not claim cost time too.
local steps_left = 2 * MAX_ENTRIES

local function room_left()
  return claimed_bytes < MAX_BYTES and steps_left > 0 and room - claimed or 0
end

-- How many entries to read next. Their sizes are known only once they are read.
local function next_read()
  return math.min(room_left(), claimed + 1, MOST_READ_AT_ONCE)
end

local function spend_step(fields)
  steps_left = steps_left - 1 - (fields and size_of(fields) / MAX_BYTES * MAX_ENTRIES or 0)
end

local function add_claim(entry, fields, count, note, item)
  local at, before, size = 5 * claimed, details[5 * claimed] or 0, #fields
  details[at + 1], details[at + 2], details[at + 3] = entry, count, note or false
  details[at + 4], details[at + 5] = item or false, before + size
  local all, bytes = all_fields, claimed_bytes
  for place = 1, size do
    local field = fields[place]
    all[before + place], bytes = field, bytes + #field
  end
  claimed, claimed_bytes = claimed + 1, bytes
end

local function note_ending(message, outcome)
  ended[#ended + 1] = { message.id, task_in(message.map.data) or false, outcome }
end

local function expire(message)
  spend_step(message.fields)
  end_message(message, 'expired')
  count_outcome('expired', 1)
  note_ending(message, 'expired')
end

local function is_limited(partition)
  return limits and partition ~= NO_PARTITION
end

-- The times that the queue's `rate` has for this poll's starts.
local starts = {}
local starts_left_in = {}

-- When the next claim would start, and the least time for which a start is reserved ahead.
local function next_claims_start()
  if not args.rate then return now, 0 end
  return starts[args.rate.spare + claimed + 1], args.rate.earliest
end

-- A partition's margin is up to this much wider than the queue's. Under equal rates it would miss
-- every other start by that, so the starts are put off instead.
local MOST_PUT_OFF = 2

local function put_off_starts(by)
  for at = args.rate.spare + claimed + 1, #starts do
    starts[at] = string.format('%.3f', starts[at] + by)
  end
end

-- If the partition's limits hold back a start while so many places are `taken`, when to look again.
local function held_until(partition, taken)
  if not is_limited(partition) then return end
  if taken and limits.places and count_of(taken) >= limits.places then
    return now + RECHECK_BLOCKED
  end
  if limits.rate then
    local list = key('starts:' .. partition)
    starts_left_in[partition] = starts_left_in[partition] or starts_left(list, limits.rate)
    if starts_left_in[partition] > 0 then return end
    local full_until, start, lead = next_start(list, limits.rate), next_claims_start()
    local early_by = full_until - start
    if early_by < 0 then return end
    if args.rate and early_by < MOST_PUT_OFF then return put_off_starts(early_by + 0.001) end
    return math.min(math.floor(full_until - lead) + 1, now + RECHECK_BLOCKED)
  end
end

-- This comes before the claim itself.
local function count_start(partition)
  record_starts(key('starts:' .. partition), limits.rate, { (next_claims_start()) })
  starts_left_in[partition] = starts_left_in[partition] - 1
end

-- Whether its partition lets an entry start again. If not, it waits at the partition's head.
local function may_restart(entry, fields, count)
  local partition = limits and partition_named(field_of(fields, PARTITION))
  if not is_limited(partition) then return true end
  require_keys(queue, 'places', 'places:taken', 'retries', 'notes')
  require_partition(partition)
  local needs_place = call('HEXISTS', key('places'), entry) == 0
  local taken = needs_place and places_taken({ partition })[1]
  local until_when, item = held_until(partition, taken), RETRY_MARK .. entry
  if not until_when then
    remove_item(partition, item)
    if needs_place and limits.places then
      local with_it = limits.ordered and ORDERED or count_of(taken) + 1
      take_places(add_place(new_places(), partition, entry, with_it))
    end
    if limits.rate then count_start(partition) end
    return true
  end
  spend_step(fields)
  local note = note_of(entry) or {}
  note.is_held_back = true -- so its time in `retries` is no due time of its own
  save(key('notes'), entry, note)
  call('ZADD', key('retries'), until_when, entry)
  hand_to(WAITING, entry, count, 0)
  if needs_place then
    add_item(partition, item)
    block(partition, until_when)
  end
end

-- Claim an entry that has been delivered `count` times, unless it ends or must wait. Entries are
-- taken singly, since any may be large.
local function take(entry, count)
  if end_if_cancelled(entry) then return end -- an older release has put it back
  local found = call('XCLAIM', queue.stream, group, worker, '0', entry)[1]
  call('ZREM', key('retries'), entry)
  local fields = found and found[2]
  if not fields then return end_message({ entry = entry }, 'vanished') end
  if has_expired(fields, entry, count) then return expire(message_of(fields, entry)) end
  if not may_restart(entry, fields, count) then return end
  local note = is_in_use('notes') and call('HGET', key('notes'), entry)
  add_claim(entry, fields, count + 1, note)
end
