-- The backlog: ready messages that wait outside the stream, because they have a partition, a
-- priority or a debounce key. A poll admits only those that may start, so leases, retries and
-- recovery work on them as on any entry.
--
--   backlog          id -> arrival, in microseconds and unique
--   backlog:fields   id -> the entry's fields
--   backlog:order    one item for each, sorted by partition, then priority, then arrival
--   backlog:ranked   the ids of those that have a priority
--   turns            partitions that may have a message to start, by priority and then in turn
--   blocked          partitions that a limit holds back -> when to look at them again
-- uses: messages

local PARTITION, PRIORITY, DEBOUNCE = 'wq1.partition', 'wq1.priority', 'wq1.debounce'
local BACKLOG_KEYS =
  { 'backlog', 'backlog:fields', 'backlog:order', 'backlog:ranked', 'turns', 'blocked' }
-- A rank is 100 minus the priority. A retry that its partition held back is ahead of them all.
local DEFAULT_RANK, RETRY_MARK = 100, '!!!'
local TURNS_PER_RANK = 2 ^ 44

local function belongs_in_backlog(fields)
  return #fields > 2
    and (field_of(fields, PARTITION) or field_of(fields, PRIORITY) or field_of(fields, DEBOUNCE))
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

-- The partition's first two items, of at least this rank.
local function first_items(partition, least_rank)
  local from = '[' .. partition .. (least_rank and string.format('%03d', least_rank) or '')
  local to = '(' .. partition .. '~'
  local items = call('ZRANGEBYLEX', key('backlog:order'), from, to, 'LIMIT', '0', '2')
  return items[1], items[2]
end

local function rank_in(item, partition)
  return tonumber(string.sub(item, #partition + 1, #partition + 3)) or 0
end

-- A message's id and its arrival, or else nothing and the entry of a retry.
local function parts_of(item, partition)
  local at = #partition
  if string.sub(item, at + 1, at + 3) == RETRY_MARK then return nil, string.sub(item, at + 4) end
  return string.sub(item, at + 20), string.sub(item, at + 4, at + 19)
end

local function rank_of_turn(score)
  return math.floor(score / TURNS_PER_RANK)
end

local last_turns = {}

-- The score that puts a partition behind all others of this rank.
local function next_turn(rank)
  local last = last_turns[queue.prefix] or {}
  if not last[rank] then
    local from, to = (rank + 1) * TURNS_PER_RANK - 1, rank * TURNS_PER_RANK
    local found = call('ZREVRANGEBYSCORE', key('turns'), from, to, 'WITHSCORES', 'LIMIT', 0, 1)
    last_turns[queue.prefix], last[rank] = last, tonumber(found[2]) or to
  end
  last[rank] = last[rank] + 1
  return last[rank]
end

local function give_turn(partition, rank)
  write('ZADD', 'turns', next_turn(rank), partition)
end

local function block(partition, until_when)
  write('ZREM', 'turns', partition)
  if not first_items(partition) then return end
  write('ZADD', 'blocked', until_when, partition)
  note_use('blocked')
end

-- If it is known to have `had_more` messages, and none has a priority, no lookup is needed.
local function unblock(partition, had_more)
  if is_in_use('blocked') then write('ZREM', 'blocked', partition) end
  local rank = had_more and not is_in_use('backlog:ranked') and DEFAULT_RANK
  if not rank then
    local first = first_items(partition)
    if not first then return end
    rank = rank_in(first, partition)
  end
  give_turn(partition, rank)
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

local function remove_item(id, item)
  write('HDEL', 'backlog:fields', id)
  write('ZREM', 'backlog', id)
  write('ZREM', 'backlog:order', item)
  if is_in_use('backlog:ranked') then write('HDEL', 'backlog:ranked', id) end
end

local function remove_from_backlog(id, map)
  local partition = partition_of(map)
  remove_item(id, item_of(map, call('ZSCORE', key('backlog'), id) or 0, id))
  if not first_items(partition) then
    call('ZREM', key('turns'), partition)
    call('ZREM', key('blocked'), partition)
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
