-- What one poll has claimed, and the claiming of entries that are pending under a holding consumer.
-- uses: adding rate

-- A blocked partition is looked at this often, in case word of a free place was lost or a deploy
-- has changed its limits.
local RECHECK_BLOCKED = 60000

local worker, limits = args.worker, args.partition_limits
local claimed, claimed_bytes, expired = {}, 0, {}
local room = math.min(args.want, MAX_ENTRIES)
-- Messages that a poll looks at and does not claim cost time too.
local steps_left = 2 * MAX_ENTRIES

local function room_left()
  return claimed_bytes < MAX_BYTES and steps_left > 0 and room - #claimed or 0
end

local function spend_step(fields)
  steps_left = steps_left - 1 - (fields and size_of(fields) / MAX_BYTES * MAX_ENTRIES or 0)
end

local function add_claim(entry, fields, count, note, ready_since)
  claimed[#claimed + 1] = { entry, fields, count, note or false, ready_since or false }
  claimed_bytes = claimed_bytes + size_of(fields)
end

local function end_if_expired(message)
  local expires_at = tonumber(message.map[EXPIRES])
  if not expires_at or now <= expires_at then return false end
  spend_step(message.fields)
  end_message(message, 'expired')
  count_outcome('expired', 1)
  expired[#expired + 1] = { message.id, task_in(message.map.data) or false }
  return true
end

local function is_limited(partition)
  return limits and partition ~= NO_PARTITION
end

local starts_left_in = {}

-- If the partition's limits hold back a start, when to look again. An entry may have its place.
local function held_until(partition, has_place)
  if not is_limited(partition) then return end
  if limits.places and not has_place then
    local taken = call('ZLEXCOUNT', key('places:order'), '[' .. partition, '(' .. partition .. '~')
    if taken >= limits.places then return now + RECHECK_BLOCKED end
  end
  if limits.rate then
    local list = key_for('starts', string.sub(partition, 5))
    starts_left_in[partition] = starts_left_in[partition] or starts_left(list, limits.rate)
    if starts_left_in[partition] <= 0 then
      return math.min(next_start(list, limits.rate), now + RECHECK_BLOCKED)
    end
  end
end

local function count_start(partition, entry)
  if not is_limited(partition) then return end
  if limits.places then take_place(partition, entry, limits.ordered) end
  if limits.rate then
    record_starts(key_for('starts', string.sub(partition, 5)), limits.rate, 1)
    starts_left_in[partition] = starts_left_in[partition] - 1
  end
end

local function block(partition, until_when)
  call('ZREM', key('turns'), partition)
  call('ZADD', key('blocked'), until_when, partition)
end

-- Whether its partition lets an entry start again. If not, it waits at the partition's head.
local function may_restart(message, count)
  local entry, partition = message.entry, partition_of(message.map)
  if not is_limited(partition) then return true end
  require_keys(queue, 'places', 'places:order', 'retries', unpack(BACKLOG_KEYS))
  local has_place, item =
    call('HEXISTS', key('places'), entry) == 1, partition .. RETRY_MARK .. entry
  local until_when = held_until(partition, has_place)
  if not until_when then
    call('ZREM', key('backlog:order'), item)
    count_start(partition, entry)
    return true
  end
  spend_step(message.fields)
  call('ZADD', key('retries'), until_when, entry)
  hand_to(WAITING, entry, count, 0)
  if not has_place then
    call('ZADD', key('backlog:order'), 0, item)
    block(partition, until_when)
  end
end

-- Claim an entry that has been delivered `count` times, unless it ends or must wait.
local function take(entry, count)
  if end_if_cancelled(entry) then return end -- an older release has put it back
  local message = message_at(entry)
  if not message then return end_message({ entry = entry }, 'vanished') end
  if end_if_expired(message) or not may_restart(message, count) then return end
  local note = call('HGET', key('notes'), entry)
  call('XCLAIM', queue.stream, group, worker, 0, entry, 'RETRYCOUNT', count + 1, 'JUSTID')
  call('ZREM', key('retries'), entry)
  add_claim(entry, message.fields, count + 1, note)
end
