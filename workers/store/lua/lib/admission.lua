-- First deliveries: new entries of the stream, and messages admitted to it from the backlog.
--
-- An admitted message is added at the stream's end and leased at once. The group's last delivered
-- id must then move past it, or a reader would get it again. If that passes unread entries,
-- `skipped` holds the id after which they begin, and polls claim them from there.
-- uses: turns

-- Lua can pass only a few thousand arguments, as it must to move an entry.
local MOST_FIELDS = 1000

-- Whether a new entry may start. One that another language gave a partition joins the backlog.
local function passes_screening(entry, fields)
  local was_only_moved = #fields == 4 and fields[1] == 'data' and fields[3] == ID
  if #fields == 2 or was_only_moved then return true end
  if has_expired(fields) then return expire(message_of(fields, entry)) end
  if not (field_of(fields, PARTITION) or field_of(fields, PRIORITY)) then return true end
  local message = message_of(fields, entry)
  spend_step(fields)
  if #fields > 2 * MOST_FIELDS then
    park_message(message, 0, {}, 'it has a partition or a priority, and over 1,000 fields')
    note_ending(message, 'parked')
    return false
  end
  add_to_backlog(message.id, without_fields(fields, { [ID] = true }), message.map)
  call('HDEL', key('moved'), message.id)
  call('XDEL', queue.stream, entry)
  call('XACK', queue.stream, group, entry)
end

-- With no backlog, an ordinary read does.
local function read_new(limit)
  while limit > 0 and room_left() > 0 do
    local step = math.min(limit, next_read())
    local read =
      call('XREADGROUP', 'GROUP', group, worker, 'COUNT', step, 'STREAMS', queue.stream, '>')
    local entries = read and read[1][2] or {}
    for _, found in ipairs(entries) do
      if passes_screening(found[1], found[2]) then
        if claimed_bytes < MAX_BYTES then
          add_claim(found[1], found[2], 1)
          limit = limit - 1
        else
          put_back(found[1], 0)
        end
      end
    end
    if #entries < step then break end
  end
end

-- Reads the entries that nobody has been given, without moving the group's id.
local function unread_entries(last_delivered, skipped)
  local reader = { after = skipped or last_delivered }
  local page, at = {}, 0
  local function advance()
    at = at + 1
    if not page[at] then
      page, at =
        call('XRANGE', queue.stream, '(' .. reader.after, '+', 'COUNT', math.max(1, next_read())), 1
    end
    reader.is_at_end = not page[at] or page[at][1] == first_admitted
  end
  function reader.next()
    while not reader.is_at_end and steps_left > 0 do
      local entry, fields = unpack(page[at])
      local is_taken = skipped and #call('XPENDING', queue.stream, group, entry, entry, 1) > 0
      reader.after = entry
      advance()
      if not is_taken then return entry, fields end
      spend_step(fields)
    end
  end
  advance()
  return reader
end

-- Partitions and the stream take turns, within the highest priority that has anything.
local function take_turns(limit, last_delivered, skipped)
  require_keys(queue, 'moved', 'places', 'places:taken', unpack(BACKLOG_KEYS))
  require_writable(key('skipped'), 'string')
  call('XGROUP', 'SETID', queue.stream, group, last_delivered) -- to be refused now, if at all
  local entries, appended_before = {}, last_appended[queue.prefix]
  local unread = unread_entries(last_delivered, skipped)
  if not (unread.is_at_end or call('ZSCORE', key('turns'), STREAM_TURN)) then
    give_turn(STREAM_TURN, DEFAULT_RANK)
  end

  -- What was admitted before a refusal is leased all the same, or it would lose its place in line.
  local refusal = refusal_of(serve_turns, claimed + limit, entries, function()
    local entry, fields = unread.next()
    if entry and passes_screening(entry, fields) then
      add_claim(entry, fields, 1)
      entries[#entries + 1] = entry
    end
    if not unread.is_at_end then give_turn(STREAM_TURN, DEFAULT_RANK) end
  end)

  lease_all(entries)
  local newest = last_admitted
    or is_before(last_delivered, unread.after) and unread.after
    or last_delivered
  -- An expiry may have added an entry that the reader has not seen, such as a join's callback.
  local any_unread = not unread.is_at_end or last_appended[queue.prefix] ~= appended_before
  if any_unread and is_before(unread.after, newest) then
    call('SET', key('skipped'), unread.after)
  elseif skipped then
    call('DEL', key('skipped'))
  end
  call('XGROUP', 'SETID', queue.stream, group, newest)
  if call('ZCARD', key('turns')) == 1 then call('ZREM', key('turns'), STREAM_TURN) end
  if refusal then error(refusal, 0) end
end

-- Claim up to `limit` first deliveries.
local function take_new(limit)
  if limit <= 0 or room_left() <= 0 then return end
  unblock(due_in('blocked', MAX_ENTRIES), {})
  local skipped = is_in_use('skipped') and call('GET', key('skipped'))
  if skipped and #call('XPENDING', queue.stream, group, '(' .. skipped, '+', 1) == 0 then
    -- All that was started ahead of the skipped entries has ended, so any reader can have them.
    call('XGROUP', 'SETID', queue.stream, group, skipped)
    call('DEL', key('skipped'))
    skipped = false
  end
  local before = claimed
  if not needs_poll() then read_new(limit) end
  if needs_poll() then
    take_turns(limit - (claimed - before), describe_group()['last-delivered-id'], skipped)
  end
end
