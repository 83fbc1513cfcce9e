-- Whether a message still exists, and where, at a cost that its payload does not decide.
-- uses: leases

-- Redis has no command that only says whether an entry exists. But a forced claim takes only one
-- that does, so this makes one and then leaves the entry as it was.
local function probe(entry)
  if call('EXISTS', queue.stream) == 0 then return false end
  local owner, name = owner_of(entry)
  if owner and not IS_HOLDING[owner] then return true end
  name = name or (describe_group() or as_map(call('XINFO', 'GROUPS', queue.stream)[1] or {})).name
  -- A claim takes a group, so a stream that has never had a worker is read, within the bound.
  if not name then return has_read_enough() or fields_at(entry) ~= nil end
  if not owner then
    call('XCLAIM', queue.stream, name, RETURNED, 0, entry, 'FORCE', 'JUSTID')
    return call('XACK', queue.stream, name, entry) == 1
  end
  local _, _, idle, count = unpack(call('XPENDING', queue.stream, name, entry, entry, 1)[1])
  local as_before = { 'IDLE', whole(idle), 'RETRYCOUNT', count, 'FORCE', 'JUSTID' }
  call('XACK', queue.stream, name, entry) -- or Redis 6 would not look
  return #call('XCLAIM', queue.stream, name, owner, 0, entry, unpack(as_before)) == 1
end

local only_probes = false

local function read_no_payloads()
  only_probes = true
end

-- To read a small entry is quicker than to probe for it.
local function has_entry(entry)
  if only_probes or has_read_enough() then return probe(entry) end
  return fields_at(entry) ~= nil
end

-- 'delayed', 'backlog', or 'stream' and the entry. Nothing if the message has ended or is parked.
local function place_of(id)
  for _, place in ipairs({ 'delayed', 'backlog' }) do
    if call('HEXISTS', key(place .. ':fields'), id) == 1 then return place end
  end
  local entry = entry_of(id)
  if entry and has_entry(entry) then return 'stream', entry end
end

local function is_alive(id)
  return place_of(id) ~= nil
end

local function is_parked(id)
  return call('HEXISTS', key('dead:fields'), id) == 1
end
