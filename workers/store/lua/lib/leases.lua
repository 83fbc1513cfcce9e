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

-- The delivery count of each entry that the owner holds. A batch is mostly a run of neighbours, and
-- one range query gives its `rows`. Any other entry is looked up when it is asked for.
local function counts_held_by(owner, rows)
  local held = {}
  for at = 1, #rows do
    held[rows[at][1]] = rows[at][4]
  end
  return setmetatable(held, {
    __index = function(_, entry)
      local row = pending_of(owner, 1, entry, entry)[1]
      held[entry] = row and row[4] or false
      return held[entry]
    end,
  })
end

local function confirm_lease(owner, entry, count)
  local row = pending_of(owner, 1, entry, entry)[1]
  return row and row[4] == count or uncount_crash(owner, entry)
end

local function match_in_order(rows, entries, counts)
  for at = 1, #rows do
    local row = rows[at]
    if row[1] ~= entries[at] or row[4] ~= (counts and counts[at] or 1) then return false end
  end
  return #rows == #entries
end

-- Split entries into those that the owner holds at the given counts (or else 1), and the rest.
local function split_by_ownership(owner, entries, counts)
  local rows = pending_of(owner, #entries, entries[1])
  if match_in_order(rows, entries, counts) then return entries, {} end
  local owned, refused, held = {}, {}, counts_held_by(owner, rows)
  for at = 1, #entries do
    local entry = entries[at]
    if held[entry] == (counts and counts[at] or 1) then
      owned[at - #refused] = entry
    else
      refused[#refused + 1] = entry
      uncount_crash(owner, entry)
    end
  end
  return owned, refused
end

-- Give entries to an owner, or keep them there, as if they had just been delivered.
local function renew(owner, entries)
  if #entries == 0 then return end
  entries[#entries + 1] = 'JUSTID'
  call('XCLAIM', queue.stream, group, owner, 0, unpack(entries))
end

-- Retries that have yet to be stored, so that one command does it for many.
local new_retries = { entries = {}, due_times = {} }

local function add_retry(entry, due)
  wake_for('retries', due)
  new_retries.entries[#new_retries.entries + 1] = entry
  add_field(new_retries.due_times, due, entry)
end

-- This must come before any ending, which may ask who holds those entries.
local function store_retries()
  local entries, due_times = new_retries.entries, new_retries.due_times
  if #entries == 0 then return end
  new_retries.entries, new_retries.due_times = {}, {}
  call('ZADD', key('retries'), unpack(due_times))
  renew(WAITING, entries)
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

-- Who holds an entry, in which group, and after how many deliveries. A producer may not know the
-- consumer's group.
local function owner_of(entry)
  local holder, holders_group, count
  for _, fields in ipairs(call('XINFO', 'GROUPS', queue.stream)) do
    local name = as_map(fields).name
    local row = call('XPENDING', queue.stream, name, entry, entry, 1)[1]
    if row and not IS_HOLDING[row[2]] then return row[2], name, row[4] end
    if row then
      holder, holders_group, count = row[2], name, row[4]
    end
  end
  return holder, holders_group, count
end

-- It also notes the `group` of a message's entry, for `end_message`, and its delivery `count`.
local function is_leased(message)
  if not message.entry then return false end
  local owner
  owner, message.group, message.count = owner_of(message.entry)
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
