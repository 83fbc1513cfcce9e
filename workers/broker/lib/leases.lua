-- Who holds an entry. A worker's pending list is exactly its live leases. Whatever else is
-- pending belongs to a plain consumer, or to one of three holding consumers that never read.

local as_map = require('broker.lib.basics').as_map
local hooks = require('broker.lib.hooks')

local call = redis.call

local WAITING, RETURNED, SUSPECTS = 'wq:waiting', 'wq:returned', 'wq:suspects'
local leases = { WAITING = WAITING, RETURNED = RETURNED, SUSPECTS = SUSPECTS }

function leases.is_holding(consumer)
  return consumer == WAITING or consumer == RETURNED or consumer == SUSPECTS
end

-- Rows of {entry, owner, idle, delivery count}.
function leases.of(queue, owner, limit, from, to)
  return call('XPENDING', queue.stream, queue.group, from or '-', to or '+', limit, owner)
end

-- An entry's row, whoever holds it.
function leases.at(queue, entry, group)
  return call('XPENDING', queue.stream, group or queue.group, entry, entry, 1)[1]
end

-- The delivery count at which the owner holds each of these entries, or false. A batch is mostly a
-- run of neighbours, which one query gives.
function leases.counts(queue, owner, entries)
  local rows, counts, by_entry = leases.of(queue, owner, #entries, entries[1]), {}, nil
  for at = 1, #entries do
    local entry, row = entries[at], rows[at]
    if not (row and row[1] == entry) then
      if not by_entry then
        by_entry = {}
        for _, each in ipairs(rows) do
          by_entry[each[1]] = each
        end
      end
      row = by_entry[entry] or leases.of(queue, owner, 1, entry, entry)[1]
    end
    counts[at] = row and row[4] or false
  end
  return counts
end

-- A worker that comes back to an expired lease was cut off, so the message did not crash it.
local function uncount_crash(queue, worker, entry)
  local note = queue:load('notes', entry)
  if not (note and note.killed) then return end
  for _, deaths in ipairs({ note.killed, note.suspected or {} }) do
    for at = #deaths, 1, -1 do
      if deaths[at] == worker then table.remove(deaths, at) end
    end
  end
  queue:save('notes', entry, note)
end

-- The owner check. Splits entries into those that the worker holds at the given delivery counts,
-- which are 1 if none are given, and the rest.
function leases.confirm(queue, worker, entries, counts)
  if #entries == 0 then return {}, {} end
  local held, owned, refused = leases.counts(queue, worker, entries), {}, {}
  for at = 1, #entries do
    if held[at] == (counts and counts[at] or 1) then
      owned[at - #refused] = entries[at]
    else
      -- Only a write shows that this is still the primary, and that the refusal is true.
      if #refused == 0 then queue:allow_when_full() end
      refused[#refused + 1] = entries[at]
      uncount_crash(queue, worker, entries[at])
    end
  end
  return owned, refused
end

function leases.owns(queue, worker, entry, count)
  return #leases.confirm(queue, worker, { entry }, { count }) == 1
end

-- Give entries to an owner, or keep them there, as if they had just been delivered.
function leases.renew(queue, owner, entries)
  if #entries == 0 then return end
  local words = { unpack(entries) }
  words[#words + 1] = 'JUSTID'
  call('XCLAIM', queue.stream, queue.group, owner, 0, unpack(words))
end

-- End a lease on a message that will run again. It has had `count` deliveries.
function leases.hand_to(queue, holder, entry, count, idle)
  local stream, group = queue.stream, queue.group
  call('XCLAIM', stream, group, holder, 0, entry, 'IDLE', idle, 'RETRYCOUNT', count, 'JUSTID')
  hooks.each('suspended', queue, { entry })
end

-- Make an entry claimable at once. It is marked a day idle, so that plain consumers think so too.
function leases.put_back(queue, entry, count, note)
  local is_suspect = note and note.isolate
  leases.hand_to(queue, is_suspect and SUSPECTS or RETURNED, entry, count, 86400000)
  if is_suspect then require('broker.lib.waking').wake_all(queue) end -- to find an empty worker
end

-- The number of pending entries for each consumer that has any and each holding one, and in all.
function leases.totals(queue)
  local summary = call('XPENDING', queue.stream, queue.group)
  local counts = { [WAITING] = 0, [RETURNED] = 0, [SUSPECTS] = 0 }
  for _, row in ipairs(summary[4] or {}) do
    counts[row[1]] = tonumber(row[2])
  end
  return counts, summary[1]
end

-- What XINFO says of the queue's group, if that exists.
function leases.group(queue)
  if call('EXISTS', queue.stream) == 0 then return end
  for _, row in ipairs(call('XINFO', 'GROUPS', queue.stream)) do
    local found = as_map(row)
    if found.name == queue.group then return found end
  end
end

-- Who holds an entry, in which group, and after how many deliveries. A producer may not know the
-- consumer's group.
function leases.holder_of(queue, entry)
  local holder, holders_group, count
  for _, described in ipairs(call('XINFO', 'GROUPS', queue.stream)) do
    local group = as_map(described).name
    local row = leases.at(queue, entry, group)
    if row and not leases.is_holding(row[2]) then return row[2], group, row[4] end
    if row then
      holder, holders_group, count = row[2], group, row[4]
    end
  end
  return holder, holders_group, count
end

-- It also notes the message's `holder`, its `group`, which an ending needs, and its delivery
-- `count`.
function leases.is_leased(queue, message)
  if not message.entry then return false end
  message.holder, message.group, message.count = leases.holder_of(queue, message.entry)
  return message.holder and not leases.is_holding(message.holder)
end

-- Whether an entry was cancelled while it was leased.
function leases.is_cancelled(queue, entry)
  return entry and queue:uses('cancelled') and call('HEXISTS', queue:key('cancelled'), entry) == 1
end

return leases
