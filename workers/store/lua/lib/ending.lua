-- How a message ends. Every ending goes through `end_message`, except acks in bulk. `ack_stored`
-- takes its steps for a whole batch, and `ack` is for messages that need none of them.
-- uses: messages leases errors jobs results dedup debounce join_members memory

local PREVIEW_BYTES = 1024
local FINAL_STATUS = { acked = 'succeeded', cancelled = 'cancelled', expired = 'expired' }

local function remove_dead(id)
  local note = call('HGET', key('dead:notes'), id)
  if note then release_error(cmsgpack.unpack(note).error) end
  call('HDEL', key('dead:fields'), id)
  call('HDEL', key('dead:notes'), id)
  call('ZREM', key('dead'), id)
end

local function note_of(entry)
  return is_in_use('notes') and load(key('notes'), entry) or nil
end

-- An entry's note with a `run` that has ended counted in, and the error that the note had before.
-- The run did not crash its worker, so crashes that the message shared stop counting against it.
local function note_after_run(entry, run)
  local note = note_of(entry) or {}
  local earlier_error = note.error
  note.suspected, note.isolate, note.invalid, note.is_held_back = nil, nil, nil, nil
  note.progress = run.progress or note.progress
  if run.error or run.can_expire then note.ended = run.count end -- for `was_interrupted`
  if run.error then
    note.failures, note.error, note.cause = (note.failures or 0) + 1, run.error, run.cause
  end
  return note, earlier_error
end

local function remove_note(entry)
  local note = note_of(entry)
  if not note then return end
  release_error(note.error)
  call('HDEL', key('notes'), entry)
  call('ZREM', key('failing'), entry)
end

local function remove_steps(id)
  if call('HEXISTS', key('steps'), id) == 0 then return end
  call('UNLINK', key_for('steps', id))
  call('HDEL', key('steps'), id)
  repay(id)
end

-- What is stored under a message's id, whatever its fields.
local function release_id(id, ending)
  if ending ~= 'parked' and is_in_use('steps') then remove_steps(id) end
  notify_waiters(id)
end

-- The last step for messages that have ended in the stream.
local function remove_entries(entries, ids, of_group)
  release_places(entries)
  call('XDEL', queue.stream, unpack(entries))
  redis.pcall('XACK', queue.stream, of_group or group, unpack(entries)) -- there may be no group yet
  if #ids > 0 then call('HDEL', key('moved'), unpack(ids)) end
end

local has_checked = {}

local function require_keys_of_endings(message)
  if message.debounce then require_keys(queue, 'debounce', 'delayed', unpack(BACKLOG_KEYS)) end
  if message.join or message.joined then
    for _, field in ipairs({ message.join or false, message.joined or false }) do
      if join_in(field) then require_join(join_in(field)) end
    end
  end
  if has_checked[queue.prefix] then return end
  require_keys(queue, 'moved', 'notes', 'errors', 'failing', 'retries')
  if is_in_use('places') then
    require_keys(queue, 'places', 'places:taken', unpack(BACKLOG_KEYS))
  end
  has_checked[queue.prefix] = true
end

-- Release all that is stored for a message, enqueue any follow-ups, and remove it last.
-- `message` says where it is: at an `entry`, `delayed`, in the `backlog` or `dead`. It has its
-- `id`, the `map` of its fields and what `message_of` takes from them, as far as they are known.
-- `ending` is 'acked', 'parked', 'cancelled', 'expired', or 'vanished' if someone else
-- removed it from the stream.
local function end_message(message, ending, enqueue_follow_ups)
  local id, entry = message.id or message.entry, message.entry
  store_retries()
  require_keys_of_endings(message)
  if enqueue_follow_ups and is_in_use('steps') then require_keys(queue, 'steps') end
  local keep = FINAL_STATUS[ending] and keep_of(message)
  if keep then -- the first write, so it needs no check
    local task = message.task or task_in(message.map and message.map.data)
    local note = message.note or entry and note_of(entry)
    local store = final_state_writer(keep, FINAL_STATUS[ending], task, note, message.progress)
    store(key_for('result', id), message.result or '')
  end

  local job = message.map and job_carried_by(id, message.map)
  if job then job:lose_message(message.parked_for) end
  -- `dedup_for` counts from a run's end, so a message that never ran frees its key at once.
  release_dedup(message, (ending == 'cancelled' or ending == 'expired') and -math.huge or now)
  if message.debounce then release_debounce(message.debounce, id) end
  if enqueue_follow_ups then enqueue_follow_ups() end
  release_id(id, ending) -- only now, since a message whose follow-up is refused keeps its steps
  if message.join or message.joined then end_in_joins(message, ending) end

  if entry then
    if ending ~= 'acked' then call('ZREM', key('retries'), entry) end
    if is_in_use('cancelled') then call('HDEL', key('cancelled'), entry) end
    remove_note(entry)
    return remove_entries({ entry }, { id }, message.group)
  elseif message.delayed then
    remove_delayed(id)
  elseif message.backlog then
    remove_from_backlog(id, message.map)
  elseif message.dead then
    remove_dead(id)
  end
  call('HDEL', key('moved'), id)
end

-- Returns whether it did. A leased message is cancelled only with `running`. It is marked, and
-- ends when its lease does.
local function cancel_message(message, running)
  if message.entry and is_cancelled(message.entry) then return false end
  if not is_leased(message) then
    end_message(message, 'cancelled')
  elseif running then
    if message.dedup then require_keys(queue, 'dedup') end
    call('HSET', key('cancelled'), message.entry, message.keep or 0)
    note_use('cancelled')
    release_dedup(message, -math.huge) -- its work is dropped, so it cannot stand for new work
    notify_waiters(message.id)
  else
    return false
  end
  return true
end

-- End a message that was cancelled while it was leased, now that its lease is over.
local function end_if_cancelled(entry, progress, keep)
  if not is_cancelled(entry) then return false end
  local message = message_at(entry) or { entry = entry }
  message.keep = keep or tonumber(call('HGET', key('cancelled'), entry))
  message.progress = progress
  end_message(message, 'cancelled')
  count_outcome('cancelled', 1)
  return true
end

-- Later than every other letter's, so that an order with a cut-off cannot reach this one.
local function next_dead_score()
  local newest = tonumber(call('ZRANGE', key('dead'), -1, -1, 'WITHSCORES')[2]) or 0
  return math.max(exact_now, newest + 0.001)
end

-- Move a message, whole, into the dead letters, from wherever it is. Any `due` time that it has
-- applies again when it is sent back. Returns its id.
local function park_message(message, count, note, reason, keep)
  require_keys(queue, 'dead', 'dead:fields', 'dead:notes', 'dedup')
  require_keys_of_endings(message)
  local id, map, data = message.id, message.map, message.map.data or ''
  message.keep, message.parked_for = keep, reason
  local claim = debounce_claim_of(message) or {}
  retain_error(note.error or '', args.error_parts or {})
  call('HSET', key('dead:fields'), id, cmsgpack.pack(message.fields))
  call(
    'HSET',
    key('dead:notes'),
    id,
    cmsgpack.pack({
      reason = reason,
      error = note.error or '',
      failures = note.failures or 0,
      crashes = #(note.killed or {}) + #(note.suspected or {}),
      delivery = count + (tonumber(map[DELIVERED]) or 0),
      cause = note.parked_by,
      task = task_in(data),
      keep = keep_of(message),
      progress = note.progress,
      parked_at = now,
      due = message.due == math.huge and claim.due or message.due,
      enqueued = claim.enqueued,
      size = #data,
      preview = string.sub(data, 1, PREVIEW_BYTES),
    })
  )
  call('ZADD', key('dead'), next_dead_score(), id)
  end_message(message, 'parked')
  count_outcome('parked', 1)
  return id
end

-- The same for an entry, which may have been deleted.
local function park(entry, ...)
  local message = message_at(entry)
  if not message then return end_message({ entry = entry }, 'vanished') end
  return park_message(message, ...)
end
