-- The way through the backlog costs some fifty commands. So a message that nothing is ahead of goes
-- straight into the stream, where it wakes one worker. It is *recalled* to the backlog if another
-- arrives before it is read, and so they start just as if it had never left.
--
--   direct           the entry that went straight in, its arrival and its partition
--   direct:allowed   whether all workers know to recall it

local backlog = require('features.partitions.backlog')
local basics = require('broker.lib.basics')
local leases = require('broker.lib.leases')
local messages = require('broker.lib.messages')
local signs = require('features.partitions.signs')

local call = redis.call

local direct = {}

local ALLOWED_FOR = 10000

local noted, has_tried = {}, {}

local function note_of(queue)
  if noted[queue] == nil then
    local text = call('GET', queue:key('direct')) or ''
    local entry, arrival, partition = string.match(text, '^(%S+) (%d+) (.*)')
    noted[queue] = entry and { entry = entry, arrival = arrival, partition = partition } or false
  end
  return noted[queue]
end

local function forget(queue)
  noted[queue] = false
  call('DEL', queue:key('direct'))
end

-- A producer does not know the group's name, but a stream has only one.
local function group_of(queue)
  local groups = redis.pcall('XINFO', 'GROUPS', queue.stream)
  return #groups == 1 and basics.as_map(groups[1]) or nil
end

local function is_unread(queue, note, group)
  if group then return basics.is_before(group['last-delivered-id'], note.entry) end
  return call('EXISTS', queue.stream) == 1 and not leases.holder_of(queue, note.entry)
end

-- Whether no message of the backlog may start before one of this partition.
local function is_way_clear(queue, partition)
  if signs.has_turns(queue) then return false end
  return signs.is_known_empty(queue) or not backlog.first_item(queue, partition)
end

-- A worker of release 0.2 would let later messages pass, and its record names no release.
function direct.consider(queue)
  local key, is_allowed = queue:key('direct:allowed'), 1
  if call('EXISTS', key) == 1 then return end
  local records = call('HGETALL', queue:key('workers'))
  for at = 2, #records, 2 do
    if not string.find(records[at], '"release":', 1, true) then is_allowed = 0 end
  end
  call('SET', key, is_allowed, 'PX', ALLOWED_FOR)
end

-- Whether a new message that is due may go straight in. Only a call's first is worth the asking.
function direct.may_enter(queue, partition, list)
  if has_tried[queue] then return false end
  has_tried[queue] = true
  -- A plain message that follows must be able to pass one of a lower priority.
  if backlog.rank_of(basics.as_map(list)) > backlog.DEFAULT_RANK then return false end
  if not is_way_clear(queue, partition) then return false end
  if redis.pcall('GET', queue:key('direct:allowed')) ~= '1' then return false end
  local has_places = backlog.partition_of(partition) ~= ''
  if has_places and redis.pcall('HEXISTS', queue:key('places:taken'), partition) ~= 0 then
    return false
  end
  local group, note = group_of(queue), note_of(queue)
  if not group or (note and is_unread(queue, note, group)) then return false end
  return call('XLEN', queue.stream) == group.pending
end

function direct.entered(queue, entry, partition)
  local arrival = basics.whole(backlog.next_arrival(queue))
  noted[queue] = { entry = entry, arrival = arrival, partition = partition }
  call('SET', queue:key('direct'), entry .. ' ' .. arrival .. ' ' .. partition)
end

-- It writes only if the noted message is unread, since a first write that a full server allows
-- would let a producer's whole batch in.
function direct.recall(queue)
  local note = note_of(queue)
  if not note then return end
  noted[queue] = false
  local list = is_unread(queue, note, group_of(queue)) and messages.fields_at(queue, note.entry)
  if not list then return end
  backlog.put(queue, note.entry, list, note.arrival)
  call('XDEL', queue.stream, note.entry)
  forget(queue)
end

function direct.clear(queue)
  direct.recall(queue)
  forget(queue)
end

-- Before a poll reads the stream. A producer of release 0.2 does not recall.
function direct.recall_if_overtaken(queue)
  local note = note_of(queue)
  if note and not is_way_clear(queue, note.partition) then direct.recall(queue) end
end

-- Whether an entry that a poll has read is that one, and may start. If so, it has taken its place.
function direct.admits(poll, entry)
  local queue, note = poll.queue, note_of(poll.queue)
  if not note or note.entry ~= entry then return false end
  local limits = require('features.partitions.limits')
  forget(queue)
  return is_way_clear(queue, note.partition)
    and limits.start(poll, (backlog.partition_of(note.partition)), entry)
end

function direct.ended(queue, entry)
  local note = note_of(queue)
  if note and note.entry == entry then forget(queue) end
end

return direct
