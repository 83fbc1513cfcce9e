-- The backlog: ready messages that wait outside the stream, because they have a partition, a
-- priority or a debounce key. A poll admits only those that may start, so leases, retries and
-- recovery work on them as on any entry.
--
--   backlog                 id -> arrival, in microseconds and unique
--   backlog:fields          id -> the entry's fields, packed one by one: a list is slow to unpack
--   backlog:order:NAME      an item for each in that partition, by priority and then arrival
--   backlog:partitions      the partitions that have items
--   backlog:ranked          the ids of those that have a priority
--   turns                   partitions that may have a message to start, by priority and in turn
--   blocked                 partitions that a limit holds back -> when to look at them again
-- uses: messages

local PARTITION, PRIORITY, DEBOUNCE = 'wq1.partition', 'wq1.priority', 'wq1.debounce'
local BACKLOG_KEYS =
  { 'backlog', 'backlog:fields', 'backlog:partitions', 'backlog:ranked', 'turns', 'blocked' }
-- A rank is 100 minus the priority.
local DEFAULT_RANK = 100
-- An item is a message's rank, its arrival and its id. For a retry that its partition held back it
-- is a mark, which sorts ahead of them all, and the entry.
local ARRIVAL_AT, ID_AT = 4, 20
local RETRY_MARK = '!!!!!!!!!!!!!!!!!!!'
local TURNS_PER_RANK = 2 ^ 44

local function belongs_in_backlog(fields)
  return #fields > 2
    and (field_of(fields, PARTITION) or field_of(fields, PRIORITY) or field_of(fields, DEBOUNCE))
end

-- A partition goes by its escaped name. Messages without one share the empty name.
local function partition_named(name)
  return escaped(string.sub(name or '', 1, 1024))
end
local NO_PARTITION = ''

local function order_of(partition)
  return queue.prefix .. 'backlog:order:' .. partition
end

local function require_partition(partition)
  require_keys(queue, unpack(BACKLOG_KEYS))
  require_writable(order_of(partition), 'zset')
end

local function rank_of(map)
  local priority = tonumber(string.match(map[PRIORITY] or '', '^%-?%d+$')) or 0
  return DEFAULT_RANK - math.max(-100, math.min(priority, 100))
end

local function item_of(map, arrival, id)
  return string.format('%03d%016.0f', rank_of(map), arrival) .. id
end

-- The partition's first item of at least this rank. An ending asks when it is too late to refuse.
local function first_item(partition, least_rank)
  local from = least_rank and string.format('[%03d', least_rank) or '-'
  return redis.pcall('ZRANGEBYLEX', order_of(partition), from, '+', 'LIMIT', '0', '1')[1]
end

local function rank_in(item)
  return tonumber(string.sub(item, 1, 3)) or 0
end

-- A message's id and its arrival, or else nothing and the entry of a retry.
local function parts_of(item)
  if string.sub(item, 1, ID_AT - 1) == RETRY_MARK then return nil, string.sub(item, ID_AT) end
  return string.sub(item, ID_AT), string.sub(item, ARRIVAL_AT, ID_AT - 1)
end

local function add_item(partition, item)
  call('ZADD', order_of(partition), '0', item)
  call('ZADD', key('backlog:partitions'), '0', partition)
end

-- Returns whether the partition has any other.
local function remove_item(partition, item)
  call('ZREM', order_of(partition), item)
  if first_item(partition) then return true end
  call('ZREM', key('backlog:partitions'), partition)
end

-- The lowest and highest score of a rank's turns. The usual ones are small, and so quick to write.
local function turns_of(rank)
  return (rank - DEFAULT_RANK) * TURNS_PER_RANK, (rank - DEFAULT_RANK + 1) * TURNS_PER_RANK - 1
end

local function rank_of_turn(score)
  return DEFAULT_RANK + math.floor(score / TURNS_PER_RANK)
end

local last_turns = {}

-- The score that puts a partition behind all others of this rank.
local function next_turn(rank)
  local last = last_turns[queue.prefix] or {}
  if not last[rank] then
    local low, high = turns_of(rank)
    local found = call('ZREVRANGEBYSCORE', key('turns'), high, low, 'WITHSCORES', 'LIMIT', 0, 1)
    last_turns[queue.prefix], last[rank] = last, tonumber(found[2]) or low
  end
  last[rank] = last[rank] + 1
  return last[rank]
end

local function give_turn(partition, rank)
  write('ZADD', 'turns', next_turn(rank), partition)
end

local function block(partition, until_when)
  write('ZREM', 'turns', partition)
  if not first_item(partition) then return end
  write('ZADD', 'blocked', until_when, partition)
  note_use('blocked')
end

-- One that is known to have `had_more` messages needs no lookup, unless some have a priority.
local function unblock(partitions, had_more)
  if #partitions == 0 then return end
  if is_in_use('blocked') then call('ZREM', key('blocked'), unpack(partitions)) end
  local is_ranked, any_given = is_in_use('backlog:ranked'), false
  for at = 1, #partitions do
    local is_known = had_more[at] and not is_ranked
    local first = not is_known and first_item(partitions[at])
    if is_known or first then
      give_turn(partitions[at], first and rank_in(first) or DEFAULT_RANK)
      any_given = true
    end
  end
  if any_given then wake_all() end
end

local function next_arrival()
  local newest = tonumber(call('ZRANGE', key('backlog'), -1, -1, 'WITHSCORES')[2]) or 0
  return math.max(micros, newest + 1)
end

local function add_to_backlog(id, fields, map, arrival)
  local partition, rank = partition_named(map[PARTITION]), rank_of(map)
  require_partition(partition)
  arrival = arrival or next_arrival()
  call('HSET', key('backlog:fields'), id, cmsgpack.pack(unpack(fields)))
  call('ZADD', key('backlog'), arrival, id)
  add_item(partition, item_of(map, arrival, id))

  if rank ~= DEFAULT_RANK then
    call('HSET', key('backlog:ranked'), id, '')
    note_use('backlog:ranked')
  end
  if call('ZSCORE', key('blocked'), partition) then return end
  local turn = call('ZSCORE', key('turns'), partition)
  if not turn or rank < rank_of_turn(turn) then
    call('ZADD', key('turns'), next_turn(rank), partition) -- at once, for the next to see
    wake_all()
  end
end

-- All that the backlog has of these messages but their items.
local function remove_stored(ids)
  write_all('HDEL', 'backlog:fields', ids)
  write_all('ZREM', 'backlog', ids)
  if is_in_use('backlog:ranked') then write_all('HDEL', 'backlog:ranked', ids) end
end

local function remove_from_backlog(id, map)
  local partition = partition_named(map[PARTITION])
  local item = item_of(map, call('ZSCORE', key('backlog'), id) or 0, id)
  remove_stored({ id })
  if not remove_item(partition, item) then
    call('ZREM', key('turns'), partition)
    call('ZREM', key('blocked'), partition)
  elseif is_in_use('backlog:ranked') then
    -- An ordered partition competes at the rank of its head, which this may have been.
    local turn, best = call('ZSCORE', key('turns'), partition), rank_in(first_item(partition))
    if turn and best < rank_of_turn(turn) then give_turn(partition, best) end
  end
end

-- Store a message that is due and already has an id, wherever it belongs.
local function store_ready(id, fields, arrival)
  if belongs_in_backlog(fields) then return add_to_backlog(id, fields, as_map(fields), arrival) end
  require_key('moved')
  append_as(id, fields)
end

-- Whether messages wait that only a poll can claim.
local function needs_poll()
  return call('EXISTS', key('turns'), key('skipped')) > 0
end
