-- Who holds an entry. A worker's pending list is exactly its live leases. Whatever else is
-- pending belongs to a plain consumer, or to one of three holding consumers that never read.
-- uses: places

local group = args.group
local WAITING, RETURNED, SUSPECTS = 'wq:waiting', 'wq:returned', 'wq:suspects'
local IS_HOLDING = { [WAITING] = true, [RETURNED] = true, [SUSPECTS] = true }

-- Rows of {entry, owner, idle, delivery count}.
local function pending_of(owner, limit, from, to)
  return call('XPENDING', queue.stream, group, from or '-', to or '+', limit, owner)
end

-- A worker that comes back to an expired lease was cut off, so the message did not crash it.
local function uncount_crash(worker, entry)
  local note = load(key('notes'), entry)
  if not (note and note.killed) then return end
  for _, deaths in ipairs({ note.killed, note.suspected or {} }) do
    for at = #deaths, 1, -1 do
      if deaths[at] == worker then table.remove(deaths, at) end
    end
  end
  save(key('notes'), entry, note)
end

-- A function that gives the delivery count of an entry, if the owner holds it. A batch is mostly a
-- run of neighbours from its `first`, which one range query covers.
local function counts_held_by(owner, first, size)
  local held = {}
  for _, row in ipairs(pending_of(owner, math.floor(size * 1.1), first)) do
    held[row[1]] = row[4]
  end
  return function(entry)
    local row = not held[entry] and pending_of(owner, 1, entry, entry)[1]
    return held[entry] or row and row[4]
  end
end

-- A function that says whether the owner holds an entry at a delivery count.
local function ownership_test(owner, first, size)
  local count_of = counts_held_by(owner, first, size)
  return function(entry, count)
    return count_of(entry) == count or uncount_crash(owner, entry)
  end
end

local function confirm_lease(owner, entry, count)
  return ownership_test(owner, entry, 1)(entry, count)
end

-- Split entries into those that the owner holds at the given counts (or else 1), and the rest.
local function split_by_ownership(owner, entries, counts)
  local owned, refused, owns = {}, {}, ownership_test(owner, entries[1], #entries)
  for at, entry in ipairs(entries) do
    local list = owns(entry, counts and counts[at] or 1) and owned or refused
    list[#list + 1] = entry
  end
  return owned, refused
end

local function renew(owner, entries)
  if #entries == 0 then return end
  entries[#entries + 1] = 'JUSTID'
  call('XCLAIM', queue.stream, group, owner, 0, unpack(entries))
end

-- Entries that are on their way to a consumer, by delivery count, so that one command moves many.
local on_the_way = {}

local function hand_over_later(consumer, entry, count)
  local by_count = on_the_way[consumer] or {}
  local entries = by_count[count] or {}
  on_the_way[consumer], by_count[count], entries[#entries + 1] = by_count, entries, entry
end

-- This must come before any ending, which may ask who holds those entries.
local function hand_over()
  for consumer, by_count in pairs(on_the_way) do
    on_the_way[consumer] = nil
    for count, entries in pairs(by_count) do
      if consumer ~= WAITING then call('ZREM', key('retries'), unpack(entries)) end
      add_field(entries, 'RETRYCOUNT', count)
      entries[#entries + 1] = 'JUSTID'
      call('XCLAIM', queue.stream, group, consumer, 0, unpack(entries))
    end
  end
end

local function hand_to(holder, entry, count, idle)
  call('XCLAIM', queue.stream, group, holder, 0, entry, 'IDLE', idle, 'RETRYCOUNT', count, 'JUSTID')
  suspend_place(entry)
end

-- Make an entry claimable at once. It is marked a day idle, so that plain consumers think so too.
local function put_back(entry, count, note)
  hand_to(note and note.isolate and SUSPECTS or RETURNED, entry, count, 86400000)
end

-- The number of pending entries for each name that has any, and in all.
local function pending_counts()
  local summary, counts = call('XPENDING', queue.stream, group), {}
  for _, row in ipairs(summary[4] or {}) do
    counts[row[1]] = tonumber(row[2])
  end
  return setmetatable(counts, {
    __index = function()
      return 0
    end,
  }), summary[1]
end

local function publish(worker, record)
  record.seen = now
  save(key('workers'), worker, record)
end

local function describe_group()
  if call('EXISTS', queue.stream) == 0 then return end
  for _, fields in ipairs(call('XINFO', 'GROUPS', queue.stream)) do
    local found = as_map(fields)
    if found.name == group then return found end
  end
end

-- Who holds an entry, and in which group. A producer may not know the consumer's group.
local function owner_of(entry)
  local holder, holders_group
  for _, fields in ipairs(call('XINFO', 'GROUPS', queue.stream)) do
    local name = as_map(fields).name
    local row = call('XPENDING', queue.stream, name, entry, entry, 1)[1]
    if row and not IS_HOLDING[row[2]] then return row[2], name end
    if row then
      holder, holders_group = row[2], name
    end
  end
  return holder, holders_group
end

-- It also notes the group of a message's entry, for `end_message`.
local function is_leased(message)
  if not message.entry then return false end
  local owner, owners_group = owner_of(message.entry)
  message.group = owners_group
  return owner and not IS_HOLDING[owner]
end

-- Whether it was cancelled while it was leased.
local function is_cancelled(entry)
  return is_in_use('cancelled') and call('HEXISTS', key('cancelled'), entry) == 1
end

-- A key that would outlast the time it was set for is from before the clock stepped back.
local function is_locked(name, longest)
  local left = redis.pcall('PTTL', key(name))
  -- An ACL that was written for the first release may lack that command.
  if type(left) ~= 'number' then return call('EXISTS', key(name)) == 1 end
  return left > 0 and left <= longest
end
