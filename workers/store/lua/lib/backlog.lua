-- The backlog: ready messages that wait outside the stream, because they have a partition, a
-- priority or a debounce key. A poll admits only those that may start, so leases, retries and
-- recovery work on them as on any entry.
--
--   backlog          id -> arrival, in microseconds and unique
--   backlog:fields   id -> the entry's fields
--   backlog:order    one item for each, sorted by partition, then priority, then arrival
--   turns            partitions that may have a message to start, by priority and then in turn
--   blocked          partitions that a limit holds back -> when to look at them again
--   places           entry -> the partition in which it takes up a place
--   places:order     one item for each, sorted by partition
-- uses: messages

local PARTITION, PRIORITY, DEBOUNCE = 'wq1.partition', 'wq1.priority', 'wq1.debounce'
local BACKLOG_KEYS = { 'backlog', 'backlog:fields', 'backlog:order', 'turns', 'blocked' }
-- A rank is 100 minus the priority. A retry that its partition held back is ahead of them all.
local DEFAULT_RANK, RETRY_MARK = 100, '!!!'
local TURNS_PER_RANK = 2 ^ 44

local function belongs_in_backlog(map)
  return map[PARTITION] or map[PRIORITY] or map[DEBOUNCE]
end

-- A partition's name after its length, so that no name is the beginning of another. Messages
-- without a partition share the empty name.
local function partition_of(map)
  local name = string.sub(map[PARTITION] or '', 1, 1024)
  return string.format('%04d', #name) .. name
end
local NO_PARTITION = partition_of({})

local function rank_of(map)
  local priority = tonumber(string.match(map[PRIORITY] or '', '^%-?%d+$')) or 0
  return DEFAULT_RANK - math.max(-100, math.min(priority, 100))
end

local function item_of(map, arrival, id)
  return partition_of(map) .. string.format('%03d%016.0f', rank_of(map), arrival) .. id
end

-- The partition's first item of at least this rank: its `rank` and `arrival` and the message's
-- `id`, or else the `entry` of a retry.
local function first_item(partition, least_rank)
  local from = '[' .. partition .. (least_rank and string.format('%03d', least_rank) or '')
  local item =
    call('ZRANGEBYLEX', key('backlog:order'), from, '(' .. partition .. '~', 'LIMIT', 0, 1)[1]
  if not item then return end
  local at = #partition
  local rank = tonumber(string.sub(item, at + 1, at + 3))
  if not rank then return { item = item, rank = 0, entry = string.sub(item, at + 4) } end
  return {
    item = item,
    rank = rank,
    arrival = string.sub(item, at + 4, at + 19),
    id = string.sub(item, at + 20),
  }
end

local function rank_of_turn(score)
  return math.floor(score / TURNS_PER_RANK)
end

local last_turns = {}

-- Put a partition behind all others of this rank.
local function give_turn(partition, rank)
  local turns, first = key('turns'), rank * TURNS_PER_RANK
  local last = last_turns[turns .. rank]
    or tonumber(
      call(
        'ZREVRANGEBYSCORE',
        turns,
        first + TURNS_PER_RANK - 1,
        first,
        'WITHSCORES',
        'LIMIT',
        0,
        1
      )[2]
    )
    or first
  last_turns[turns .. rank] = last + 1
  call('ZADD', turns, last + 1, partition)
end

local function unblock(partition)
  call('ZREM', key('blocked'), partition)
  local first = first_item(partition)
  if not first then return end
  give_turn(partition, first.rank)
  wake_all()
end

local function next_arrival()
  local newest = tonumber(call('ZRANGE', key('backlog'), -1, -1, 'WITHSCORES')[2]) or 0
  return math.max(clock[1] * 1000000 + clock[2], newest + 1)
end

local function add_to_backlog(id, fields, map, arrival)
  require_keys(queue, unpack(BACKLOG_KEYS))
  arrival = arrival or next_arrival()
  call('HSET', key('backlog:fields'), id, cmsgpack.pack(fields))
  call('ZADD', key('backlog'), arrival, id)
  call('ZADD', key('backlog:order'), 0, item_of(map, arrival, id))

  local partition, rank = partition_of(map), rank_of(map)
  if call('ZSCORE', key('blocked'), partition) then return end
  local turn = call('ZSCORE', key('turns'), partition)
  if not turn or rank < rank_of_turn(turn) then
    give_turn(partition, rank)
    wake_all()
  end
end

local function remove_item(id, item)
  call('HDEL', key('backlog:fields'), id)
  call('ZREM', key('backlog'), id)
  call('ZREM', key('backlog:order'), item)
end

local function remove_from_backlog(id, map)
  local partition = partition_of(map)
  remove_item(id, item_of(map, call('ZSCORE', key('backlog'), id) or 0, id))
  if not first_item(partition) then
    call('ZREM', key('turns'), partition)
    call('ZREM', key('blocked'), partition)
  end
end

-- Store a message that is due and already has an id, wherever it belongs.
local function store_ready(id, fields, arrival)
  local map = as_map(fields)
  if belongs_in_backlog(map) then return add_to_backlog(id, fields, map, arrival) end
  append_as(id, fields)
end

-- A place is kept until the lease ends or, in an ordered partition, until the message does.
local function take_place(partition, entry, is_ordered)
  call('HSET', key('places'), entry, (is_ordered and 'o' or 'l') .. partition)
  call('ZADD', key('places:order'), 0, partition .. entry)
  note_use('places')
end

local function release_place(entry, message_lives_on)
  local place = is_in_use('places') and call('HGET', key('places'), entry)
  if not place or (message_lives_on and string.sub(place, 1, 1) == 'o') then return end
  local partition = string.sub(place, 2)
  call('ZREM', key('places:order'), partition .. entry)
  call('HDEL', key('places'), entry)
  unblock(partition)
end

-- Whether messages wait that only a poll can claim.
local function needs_poll()
  return call('EXISTS', key('turns'), key('skipped')) > 0
end
