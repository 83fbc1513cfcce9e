-- Whether a message still exists, and where, at a cost that its payload does not decide.

local basics = require('broker.lib.basics')
local hooks = require('broker.lib.hooks')
local leases = require('broker.lib.leases')
local messages = require('broker.lib.messages')

local call = redis.call

local presence = {}

local only_probes = false

-- Redis has no command that only says whether an entry exists. But a forced claim takes only one
-- that does, so this makes one and then leaves the entry as it was.
local function probe(queue, entry)
  local stream = queue.stream
  if call('EXISTS', stream) == 0 then return false end
  local owner, group = leases.holder_of(queue, entry)
  if owner and not leases.is_holding(owner) then return true end
  group = group
    or (leases.group(queue) or basics.as_map(call('XINFO', 'GROUPS', stream)[1] or {})).name
  -- A claim takes a group, so a stream that has never had a worker is read, within the bound.
  if not group then return messages.has_read_enough() or messages.fields_at(queue, entry) ~= nil end
  if not owner then
    call('XCLAIM', stream, group, leases.RETURNED, 0, entry, 'FORCE', 'JUSTID')
    return call('XACK', stream, group, entry) == 1
  end
  local _, _, idle, count = unpack(leases.at(queue, entry, group))
  local as_before = { 'IDLE', basics.whole(idle), 'RETRYCOUNT', count, 'FORCE', 'JUSTID' }
  call('XACK', stream, group, entry) -- or Redis 6 would not look
  return #call('XCLAIM', stream, group, owner, 0, entry, unpack(as_before)) == 1
end

-- For the rest of this call.
function presence.read_no_payloads()
  only_probes = true
end

-- To read a small entry is quicker than to probe for it.
function presence.has_entry(queue, entry)
  if only_probes or messages.has_read_enough() then return probe(queue, entry) end
  return messages.fields_at(queue, entry) ~= nil
end

-- A message with its `place` or its `entry`, and no fields. Nothing if it has ended or is parked.
function presence.locate(queue, id)
  local place = call('HEXISTS', queue:key('delayed:fields'), id) == 1 and 'delayed'
    or hooks.first('holds', queue, id)
  if place then return { id = id, place = place } end
  local entry = messages.entry_of(queue, id)
  if entry and presence.has_entry(queue, entry) then return { id = id, entry = entry } end
end

function presence.is_alive(queue, id)
  return presence.locate(queue, id) ~= nil
end

function presence.is_parked(queue, id)
  return call('HEXISTS', queue:key('dead:fields'), id) == 1
end

return presence
