local queue, args = ...
local MAX_ENTRIES = require('broker.lib.basics').MAX_ENTRIES
local adding = require('broker.enqueue.adding')
local backlog = require('features.partitions.backlog')
local bulk = require('broker.lib.bulk')
local leases = require('broker.lib.leases')
local messages = require('broker.lib.messages')
local now = require('broker.lib.clock').now
local places = require('features.partitions.places')
local waking = require('broker.lib.waking')

local call = redis.call

queue:check('hash', 'moved', 'debounce')
queue:check('zset', 'delayed')
places.check(queue)
require('features.partitions.direct').clear(queue)
local moved = 0

-- The fields are all that cannot be done without. Whatever else has lost its arrival goes first.
if args.cursor then
  local cursor, found = unpack(call('HSCAN', queue:key('backlog:fields'), args.cursor, 'COUNT', 8))
  for at = 1, #found, 2 do
    call('ZADD', queue:key('backlog'), 'NX', 0, found[at])
  end
  return { 0, 1, cursor ~= '0' and cursor }
end
if call('ZCARD', queue:key('backlog')) < call('HLEN', queue:key('backlog:fields')) then
  return { 0, 1, '0' }
end

local skipped, group = call('GET', queue:key('skipped')), leases.group(queue)
if skipped and group then
  local last, count = group['last-delivered-id'], bulk.MOST_READ_AT_ONCE
  local entries = call('XRANGE', queue.stream, '(' .. skipped, last, 'COUNT', count)
  for _, found in ipairs(entries) do
    local entry = found[1]
    if not leases.at(queue, entry) then
      call('XCLAIM', queue.stream, queue.group, leases.RETURNED, 0, entry, 'FORCE', 'JUSTID')
      leases.put_back(queue, entry, 0)
      moved = moved + 1
    end
    call('SET', queue:key('skipped'), entry)
  end
  if #entries > 0 then return { moved, 1 } end
end

-- Those that are held with no due time.
local delayed = queue:key('delayed')
for _, id in ipairs(call('ZRANGEBYSCORE', delayed, '+inf', '+inf', 'LIMIT', 0, MAX_ENTRIES)) do
  call('ZADD', delayed, now, id)
  moved = moved + 1
end

for _, id in ipairs(call('ZRANGE', queue:key('backlog'), 0, MAX_ENTRIES - 1)) do
  if messages.has_read_enough() then break end
  local message = messages.find(queue, id)
  if message then
    adding.append_as(queue, id, message.fields)
    backlog.remove(queue, id, message.map)
    moved = moved + 1
  else
    call('ZREM', queue:key('backlog'), id)
  end
end

if moved > 0 or call('EXISTS', queue:key('backlog'), queue:key('backlog:fields')) > 0 then
  waking.wake_all(queue)
  return { moved, 1 }
end
-- Only the items of retries, which are in the stream, can be left.
local partitions = call('ZRANGE', queue:key('backlog:partitions'), 0, MAX_ENTRIES - 1)
for _, partition in ipairs(partitions) do
  call('UNLINK', backlog.order_of(queue, partition))
  call('ZREM', queue:key('backlog:partitions'), partition)
end
if #partitions > 0 then return { 0, 1 } end
for _, name in ipairs({
  'skipped',
  'debounce',
  'backlog:ranked',
  'backlog:lanes',
  'turns',
  'blocked',
}) do
  call('UNLINK', queue:key(name))
end
return { 0, 0 }
