-- The backlog: ready messages that wait outside the stream for their partition's turn. A poll
-- admits only those that may start, so leases, retries and recovery work on them as on any entry.
--
--   backlog                 id -> arrival, in microseconds and unique
--   backlog:fields          id -> the entry's fields, packed one by one: a list is slow to unpack
--   backlog:order:NAME      an item for each in that partition, by priority and then arrival
--   backlog:partitions      the partitions that have items
--   backlog:ranked          the ids of those that have a priority
--   turns                   partitions that may have a message to start, by priority and in turn
--   blocked                 partitions that a limit holds back -> when to look at them again

local basics = require('broker.lib.basics')
local bulk = require('broker.lib.bulk')
local clock = require('broker.lib.clock')
local messages = require('broker.lib.messages')
local queues = require('broker.lib.queues')
local signs = require('features.partitions.signs')
local waking = require('broker.lib.waking')

local call = redis.call

local PARTITION, PRIORITY = 'wq1.partition', 'wq1.priority'
-- A rank is 100 minus the priority.
local DEFAULT_RANK = 100
-- An item is a message's rank, its arrival and its id. For a retry that its partition held back it
-- is a mark, which sorts ahead of them all, and the entry.
local ARRIVAL_AT, ID_AT = 4, 20
local RETRY_MARK = '!!!!!!!!!!!!!!!!!!!'
local TURNS_PER_RANK = 2 ^ 44

local backlog = { PLACE = 'backlog', PARTITION = PARTITION, DEFAULT_RANK = DEFAULT_RANK }

local last_turns, has_checked = {}, {}

-- A partition goes by its escaped name. Messages without one share the empty name.
function backlog.partition_named(name)
  return basics.escaped(string.sub(name or '', 1, 1024))
end

function backlog.order_of(queue, partition)
  return queue.prefix .. 'backlog:order:' .. partition
end

function backlog.check(queue, partition)
  if not has_checked[queue] then
    signs.survey(queue)
    queue:check('zset', 'backlog', 'backlog:partitions', 'turns', 'blocked')
    queue:check('hash', 'backlog:fields', 'backlog:ranked')
    has_checked[queue] = true
  end
  if partition then queues.check_key(backlog.order_of(queue, partition), 'zset') end
end

function backlog.rank_of(map)
  local priority = tonumber(string.match(map[PRIORITY] or '', '^%-?%d+$')) or 0
  return DEFAULT_RANK - math.max(-100, math.min(priority, 100))
end

local function item_of(map, arrival, id)
  return string.format('%03d%016.0f', backlog.rank_of(map), arrival) .. id
end

function backlog.item_of_retry(entry)
  return RETRY_MARK .. entry
end

function backlog.rank_in(item)
  return tonumber(string.sub(item, 1, 3)) or 0
end

-- A message's id and its arrival, or else nothing and the entry of a retry.
function backlog.parts_of(item)
  local arrival = string.sub(item, ARRIVAL_AT, ID_AT - 1)
  if string.byte(item) == string.byte(RETRY_MARK) then return nil, string.sub(item, ID_AT) end
  return string.sub(item, ID_AT), arrival
end

-- The partition's first item of at least this rank. An ending asks when it is too late to refuse.
function backlog.first_item(queue, partition, least_rank)
  local order = backlog.order_of(queue, partition)
  local from = least_rank and string.format('[%03d', least_rank) or '-'
  return redis.pcall('ZRANGEBYLEX', order, from, '+', 'LIMIT', '0', '1')[1]
end

function backlog.add_item(queue, partition, item)
  call('ZADD', backlog.order_of(queue, partition), '0', item)
  call('ZADD', queue:key('backlog:partitions'), '0', partition)
  queue:note_use('backlog:partitions')
end

-- Returns whether the partition has any other.
function backlog.remove_item(queue, partition, item)
  call('ZREM', backlog.order_of(queue, partition), item)
  if backlog.first_item(queue, partition) then return true end
  call('ZREM', queue:key('backlog:partitions'), partition)
end

-- The lowest and highest score of a rank's turns. The usual ones are small, and so quick to write.
function backlog.turns_of(rank)
  return (rank - DEFAULT_RANK) * TURNS_PER_RANK, (rank - DEFAULT_RANK + 1) * TURNS_PER_RANK - 1
end

function backlog.rank_of_turn(score)
  return DEFAULT_RANK + math.floor(score / TURNS_PER_RANK)
end

-- The score that puts a partition behind all others of this rank.
local function next_turn(queue, rank)
  local last = last_turns[queue] or {}
  if not last[rank] then
    local turns, low, high = queue:key('turns'), backlog.turns_of(rank)
    local found = call('ZREVRANGEBYSCORE', turns, high, low, 'WITHSCORES', 'LIMIT', 0, 1)
    last_turns[queue], last[rank] = last, tonumber(found[2]) or low
  end
  last[rank] = last[rank] + 1
  return last[rank]
end

function backlog.give_turn(queue, partition, rank)
  bulk.write('ZADD', queue:key('turns'), next_turn(queue, rank), partition)
  queue:note_use('turns')
end

function backlog.block(queue, partition, until_when)
  bulk.write('ZREM', queue:key('turns'), partition)
  if not backlog.first_item(queue, partition) then return end
  bulk.write('ZADD', queue:key('blocked'), until_when, partition)
  queue:note_use('blocked')
end

-- One that is known to have `had_more` messages needs no lookup, unless some have a priority.
function backlog.unblock(queue, partitions, had_more)
  if #partitions == 0 or (signs.is_known_empty(queue) and queue:lacks('blocked')) then return end
  if queue:uses('blocked') then call('ZREM', queue:key('blocked'), unpack(partitions)) end
  local is_ranked, any_given = queue:uses('backlog:ranked'), false
  for at = 1, #partitions do
    local is_known = had_more[at] and not is_ranked
    local first = not is_known and backlog.first_item(queue, partitions[at])
    if is_known or first then
      backlog.give_turn(queue, partitions[at], first and backlog.rank_in(first) or DEFAULT_RANK)
      any_given = true
    end
  end
  if any_given then waking.wake_one(queue) end
end

function backlog.unblock_due(queue)
  backlog.unblock(queue, waking.due_in(queue, 'blocked', basics.MAX_ENTRIES), {})
end

function backlog.arrival_of(queue, id)
  return tonumber(call('ZSCORE', queue:key('backlog'), id))
end

function backlog.next_arrival(queue)
  if queue:lacks('backlog') then return clock.micros end
  local newest = tonumber(call('ZRANGE', queue:key('backlog'), -1, -1, 'WITHSCORES')[2]) or 0
  return math.max(clock.micros, newest + 1)
end

function backlog.put(queue, id, list, arrival)
  local map = basics.as_map(list)
  local partition, rank = backlog.partition_named(map[PARTITION]), backlog.rank_of(map)
  backlog.check(queue, partition)
  arrival = arrival or backlog.next_arrival(queue)
  call('HSET', queue:key('backlog:fields'), id, cmsgpack.pack(unpack(list)))
  call('ZADD', queue:key('backlog'), arrival, id)
  queue:note_use('backlog')
  backlog.add_item(queue, partition, item_of(map, arrival, id))

  if rank ~= DEFAULT_RANK then
    call('HSET', queue:key('backlog:ranked'), id, '')
    queue:note_use('backlog:ranked')
  end
  if not queue:lacks('blocked') and call('ZSCORE', queue:key('blocked'), partition) then return end
  local turn = call('ZSCORE', queue:key('turns'), partition)
  if not turn or rank < backlog.rank_of_turn(turn) then
    call('ZADD', queue:key('turns'), next_turn(queue, rank), partition) -- at once, for the next
    queue:note_use('turns')
    waking.wake_one(queue)
  end
end

-- Returns true.
function backlog.add(queue, id, list, arrival)
  require('features.partitions.direct').recall(queue)
  backlog.put(queue, id, list, arrival)
  return true
end

function backlog.message(id, packed)
  return messages.kept_in(backlog.PLACE, id, { cmsgpack.unpack(packed) })
end

-- All that the backlog has of these messages but their items.
function backlog.remove_stored(queue, ids)
  call('HDEL', queue:key('backlog:fields'), unpack(ids))
  call('ZREM', queue:key('backlog'), unpack(ids))
  if queue:uses('backlog:ranked') then call('HDEL', queue:key('backlog:ranked'), unpack(ids)) end
end

function backlog.remove(queue, id, map)
  local partition = backlog.partition_named(map[PARTITION])
  local item = item_of(map, backlog.arrival_of(queue, id) or 0, id)
  backlog.remove_stored(queue, { id })
  if not backlog.remove_item(queue, partition, item) then
    call('ZREM', queue:key('turns'), partition)
    call('ZREM', queue:key('blocked'), partition)
  elseif queue:uses('backlog:ranked') then
    -- An ordered partition competes at the rank of its head, which this may have been.
    local turn = call('ZSCORE', queue:key('turns'), partition)
    local best = backlog.rank_in(backlog.first_item(queue, partition))
    if turn and best < backlog.rank_of_turn(turn) then backlog.give_turn(queue, partition, best) end
  end
end

return backlog
