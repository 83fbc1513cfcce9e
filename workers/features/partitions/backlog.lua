-- The backlog: ready messages that wait outside the stream for their partition's turn. A poll
-- admits only those that may start, so leases, retries and recovery work on them as on any entry.
--
--   backlog                 id -> arrival, in microseconds and unique
--   backlog:fields          id -> the entry's fields, packed one by one: a list is slow to unpack
--   backlog:order:NAME      an item for each in that lane, by priority and then arrival
--   backlog:partitions      the lanes that have items
--   backlog:ranked          the ids of those that have a priority
--   backlog:lanes           some partition has had a side lane
--   turns                   lanes that may have a message to start, by priority and in turn
--   blocked                 lanes that a limit holds back -> when to look at them again
--
-- A *lane* is a partition's messages, and goes by its name. Those that have the field `wq1.lane`
-- wait in a *side lane* instead, where they can be held back without holding up the rest.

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

-- No escaped name has this, which parts a partition's name from that of its side lane.
local LANE, BESIDE = 'wq1.lane', '%!'

local backlog =
  { PLACE = 'backlog', PARTITION = PARTITION, LANE = LANE, DEFAULT_RANK = DEFAULT_RANK }

local last_turns, has_checked = {}, {}

-- A partition goes by its escaped name. Messages without one share the empty name.
function backlog.partition_named(name)
  return basics.escaped(string.sub(name or '', 1, 1024))
end

function backlog.lane_named(partition, side)
  return backlog.partition_named(partition)
    .. (side and BESIDE .. backlog.partition_named(side) or '')
end

function backlog.lane_of(map)
  return backlog.lane_named(map[PARTITION], map[LANE])
end

-- A lane's partition, and for a side lane its escaped name.
function backlog.partition_of(lane)
  local at = string.find(lane, BESIDE, 1, true)
  if not at then return lane end
  return string.sub(lane, 1, at - 1), string.sub(lane, at + #BESIDE)
end

function backlog.side_lanes(queue, partition)
  if not queue:uses('backlog:lanes') then return {} end
  local first, after = '[' .. partition .. BESIDE, '(' .. partition .. '%"'
  return call(
    'ZRANGEBYLEX',
    queue:key('backlog:partitions'),
    first,
    after,
    'LIMIT',
    0,
    basics.MAX_ENTRIES
  )
end

function backlog.order_of(queue, lane)
  return queue.prefix .. 'backlog:order:' .. lane
end

function backlog.length_of_lane(queue, lane)
  return call('ZLEXCOUNT', backlog.order_of(queue, lane), '[0', '+')
end

function backlog.length_of(queue, partition)
  local length = backlog.length_of_lane(queue, partition)
  for _, side in ipairs(partition ~= '' and backlog.side_lanes(queue, partition) or {}) do
    length = length + backlog.length_of_lane(queue, side)
  end
  return length
end

function backlog.check(queue, lane)
  if not has_checked[queue] then
    signs.survey(queue)
    queue:check('zset', 'backlog', 'backlog:partitions', 'turns', 'blocked')
    queue:check('hash', 'backlog:fields', 'backlog:ranked')
    has_checked[queue] = true
  end
  local is_absent = signs.is_known_empty(queue)
  if lane then queues.check_key(backlog.order_of(queue, lane), 'zset', is_absent) end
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
function backlog.first_item(queue, lane, least_rank)
  local order = backlog.order_of(queue, lane)
  local from = least_rank and string.format('[%03d', least_rank) or '-'
  return redis.pcall('ZRANGEBYLEX', order, from, '+', 'LIMIT', '0', '1')[1]
end

function backlog.add_item(queue, lane, item)
  call('ZADD', backlog.order_of(queue, lane), '0', item)
  call('ZADD', queue:key('backlog:partitions'), '0', lane)
  queue:note_use('backlog:partitions')
end

-- Returns whether the lane has any other.
function backlog.remove_item(queue, lane, item)
  call('ZREM', backlog.order_of(queue, lane), item)
  if backlog.first_item(queue, lane) then return true end
  call('ZREM', queue:key('backlog:partitions'), lane)
end

-- The lowest and highest score of a rank's turns. The usual ones are small, and so quick to write.
function backlog.turns_of(rank)
  return (rank - DEFAULT_RANK) * TURNS_PER_RANK, (rank - DEFAULT_RANK + 1) * TURNS_PER_RANK - 1
end

function backlog.rank_of_turn(score)
  return DEFAULT_RANK + math.floor(score / TURNS_PER_RANK)
end

-- The score that puts a lane behind all others of this rank.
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

function backlog.give_turn(queue, lane, rank)
  bulk.write('ZADD', queue:key('turns'), next_turn(queue, rank), lane)
  queue:note_use('turns')
end

function backlog.block(queue, lane, until_when)
  bulk.write('ZREM', queue:key('turns'), lane)
  if not backlog.first_item(queue, lane) then return end
  bulk.write('ZADD', queue:key('blocked'), until_when, lane)
  queue:note_use('blocked')
end

-- One that is known to have `had_more` messages needs no lookup, unless some have a priority.
function backlog.unblock(queue, lanes, had_more)
  if #lanes == 0 or (signs.is_known_empty(queue) and queue:lacks('blocked')) then return end
  if queue:uses('blocked') then call('ZREM', queue:key('blocked'), unpack(lanes)) end
  local is_ranked, any_given = queue:uses('backlog:ranked'), false
  for at = 1, #lanes do
    local is_known = had_more[at] and not is_ranked
    local first = not is_known and backlog.first_item(queue, lanes[at])
    if is_known or first then
      backlog.give_turn(queue, lanes[at], first and backlog.rank_in(first) or DEFAULT_RANK)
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
  local lane, rank = backlog.lane_of(map), backlog.rank_of(map)
  backlog.check(queue, lane)
  if map[LANE] and map[PARTITION] then
    call('SET', queue:key('backlog:lanes'), 1)
    queue:note_use('backlog:lanes')
  end
  arrival = arrival or backlog.next_arrival(queue)
  call('HSET', queue:key('backlog:fields'), id, cmsgpack.pack(unpack(list)))
  call('ZADD', queue:key('backlog'), arrival, id)
  queue:note_use('backlog')
  backlog.add_item(queue, lane, item_of(map, arrival, id))

  if rank ~= DEFAULT_RANK then
    call('HSET', queue:key('backlog:ranked'), id, '')
    queue:note_use('backlog:ranked')
  end
  if not queue:lacks('blocked') and call('ZSCORE', queue:key('blocked'), lane) then return end
  local turn = call('ZSCORE', queue:key('turns'), lane)
  if not turn or rank < backlog.rank_of_turn(turn) then
    call('ZADD', queue:key('turns'), next_turn(queue, rank), lane) -- at once, for the next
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
  local lane = backlog.lane_of(map)
  local item = item_of(map, backlog.arrival_of(queue, id) or 0, id)
  backlog.remove_stored(queue, { id })
  if not backlog.remove_item(queue, lane, item) then
    call('ZREM', queue:key('turns'), lane)
    call('ZREM', queue:key('blocked'), lane)
  elseif queue:uses('backlog:ranked') then
    -- An ordered partition competes at the rank of its head, which this may have been.
    local turn = call('ZSCORE', queue:key('turns'), lane)
    local best = backlog.rank_in(backlog.first_item(queue, lane))
    if turn and best < backlog.rank_of_turn(turn) then backlog.give_turn(queue, lane, best) end
  end
end

return backlog
