-- For a rollback: move some of what a release without partitions cannot reach to where it can.
-- Returns how many messages it moved, and whether any work is left.
-- uses: ending

require_keys(queue, 'moved', 'delayed', 'debounce', 'places', 'places:taken', unpack(BACKLOG_KEYS))
local moved = 0

local skipped = call('GET', key('skipped'))
if skipped and describe_group() then
  local last = describe_group()['last-delivered-id']
  local entries = call('XRANGE', queue.stream, '(' .. skipped, last, 'COUNT', MOST_READ_AT_ONCE)
  for _, found in ipairs(entries) do
    local entry = found[1]
    if #call('XPENDING', queue.stream, group, entry, entry, 1) == 0 then
      call('XCLAIM', queue.stream, group, RETURNED, 0, entry, 'FORCE', 'JUSTID')
      put_back(entry, 0)
      moved = moved + 1
    end
    call('SET', key('skipped'), entry)
  end
  if #entries > 0 then return { moved, 1 } end
end

-- A successor that has no due time yet.
local successors = call('ZRANGEBYSCORE', key('delayed'), '+inf', '+inf', 'LIMIT', 0, MAX_ENTRIES)
for _, id in ipairs(successors) do
  call('ZADD', key('delayed'), now, id)
  moved = moved + 1
end

for _, id in ipairs(call('ZRANGE', key('backlog'), 0, MAX_ENTRIES - 1)) do
  if has_read_enough() then break end
  local message = find_message(id)
  if message then
    append_as(id, message.fields)
    remove_from_backlog(id, message.map)
    moved = moved + 1
  else
    call('ZREM', key('backlog'), id)
  end
end

if moved > 0 or call('EXISTS', key('backlog')) == 1 then
  wake_all()
  return { moved, 1 }
end
-- Only the items of retries, which are in the stream, can be left.
local partitions = call('ZRANGE', key('backlog:partitions'), 0, MAX_ENTRIES - 1)
for _, partition in ipairs(partitions) do
  call('UNLINK', order_of(partition))
  call('ZREM', key('backlog:partitions'), partition)
end
if #partitions > 0 then return { 0, 1 } end
call(
  'UNLINK',
  key('skipped'),
  key('debounce'),
  key('places'),
  key('places:taken'),
  key('backlog:ranked'),
  key('turns'),
  key('blocked')
)
return { 0, 0 }
