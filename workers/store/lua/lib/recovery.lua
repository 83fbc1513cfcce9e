-- Takes entries from an owner that is gone.
-- uses: adding

-- The workers that died holding this message among others, where no culprit has been parked since.
local function unexplained_crashes(note)
  local crashes = {}
  for _, worker in ipairs(note.suspected or {}) do
    if call('EXISTS', key('solved:' .. worker)) == 0 then crashes[#crashes + 1] = worker end
  end
  return crashes
end

-- Nobody knows which of a dead worker's messages killed it, unless it held only one. So all are
-- suspected. The first time they simply run again, side by side, since most deaths are no
-- message's fault; after that each runs alone, and only a death then can park it.
local function blame(entry, count, owner, alone, max_crashes)
  local note = load(key('notes'), entry) or {}
  note.suspected = unexplained_crashes(note)
  note.killed = note.killed or {}
  table.insert(alone and note.killed or note.suspected, owner)
  local deaths = #note.killed + #note.suspected
  if alone and deaths >= max_crashes then
    local reason = 'it crashed its worker, and has used up max_crashes (' .. max_crashes .. ')'
    local refusal, id = refusal_of(park, entry, count, note, reason)
    if not refusal then
      -- Earlier crashes that this message shared with others stop counting against them.
      for _, worker in ipairs(note.suspected) do
        call('SET', key('solved:' .. worker), 1, 'EX', 3600)
      end
      return id
    end
  end
  note.isolate = note.isolate or deaths >= math.min(2, max_crashes - 1) or nil
  save(key('notes'), entry, note)
  put_back(entry, count, note)
end

-- The owner published that this delivery had timed out, and was gone before it could be settled.
local function charge(entry, timeout)
  require_keys(queue, 'notes', 'errors', 'failing')
  local note, earlier_error = note_after_run(entry, timeout)
  note.invalid_since = nil
  if timeout.reason then
    note.parked_by = timeout.cause
    return park(entry, timeout.count, note, timeout.reason, timeout.keep)
  end
  release_error(earlier_error)
  save(key('notes'), entry, note)
  call('ZADD', key('failing'), now, entry)
  count_outcome('errored', 1)
  put_back(entry, timeout.count, note)
end

-- Recover up to `limit` of the owner's entries that are `idle` or older. With `max_crashes`, the
-- owner crashed. Returns how many were moved, and the id of a message that was parked.
local function recover(owner, idle, limit, max_crashes)
  local rows = call('XPENDING', queue.stream, group, 'IDLE', idle, '-', '+', limit, owner)
  if #rows == 0 then return 0 end
  local record = load(key('workers'), owner) or { visibility = idle, seen = 0 }
  local alone, parked
  if max_crashes then
    -- Stored, or else the last of many entries would look as if it had been alone.
    record.crowded = record.crowded or #pending_of(owner, 2) > 1
    save(key('workers'), owner, record)
    alone = not record.crowded
  end
  for _, row in ipairs(rows) do
    local timeout = record.overdue and record.overdue[row[1]]
    if end_if_cancelled(row[1]) then
      -- It is never delivered again.
    elseif timeout and timeout.count == row[4] and not refusal_of(charge, row[1], timeout) then
      -- It has failed, and is to blame for no crash.
    elseif max_crashes then
      parked = blame(row[1], row[4], owner, alone, max_crashes)
    else
      put_back(row[1], row[4], load(key('notes'), row[1]))
    end
  end
  return #rows, parked
end

-- Deleting a consumer strands what it has pending, so only an empty one may go.
local function remove_if_empty(worker)
  if #pending_of(worker, 1) > 0 then return false end
  call('XGROUP', 'DELCONSUMER', queue.stream, group, worker)
  call('HDEL', key('workers'), worker)
  call('DEL', wake_stream(worker))
  return true
end
