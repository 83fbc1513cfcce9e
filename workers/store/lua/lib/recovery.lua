-- Takes entries from an owner that is gone.
-- uses: crashes failures

-- The owner published that this delivery had timed out, and was gone before it could be settled.
local function charge(entry, timeout)
  timeout.entry, timeout.by_proxy = entry, true
  timeout.delay = timeout.delay or 0 -- the first releases give none
  if timeout.reason then return park_after_run(timeout) end
  retry_after_run(timeout)
  count_outcome('errored', 1)
end

-- Recover up to `limit` of the owner's entries that are `idle` or older. `death` is as for `blame`,
-- if the owner crashed. Returns how many were moved, and the id of a message that was parked.
local function recover(owner, idle, limit, death)
  local rows = call('XPENDING', queue.stream, group, 'IDLE', whole(idle), '-', '+', limit, owner)
  if #rows == 0 then return 0 end
  local record = load(key('workers'), owner) or { visibility = idle, seen = 0 }
  local may_return = record.has_timeouts and owner ~= args.worker
  local moved, parked = 0, nil
  if death then
    -- Stored, or else the last of many entries would look as if it had been alone.
    record.crowded = record.crowded or #pending_of(owner, 2) > 1
    save(key('workers'), owner, record)
  end
  for _, row in ipairs(rows) do
    local entry, count = row[1], row[4]
    local timeout = record.overdue and record.overdue[entry]
    if end_if_cancelled(entry) then
      -- It is never delivered again.
    elseif timeout and timeout.count == count and not refusal_of(charge, entry, timeout) then
      -- It has failed, and is to blame for no crash.
    else
      if may_return then note_lapse(entry, owner, count) end
      if death then
        parked = blame(entry, count, owner, record, death)
      else
        put_back(entry, count, note_of(entry))
      end
    end
    moved = moved + 1
    if has_read_enough() then break end
  end
  store_retries()
  return moved, parked
end

-- Deleting a consumer strands what it has pending, so only an empty one may go.
local function remove_if_empty(worker)
  if #pending_of(worker, 1) > 0 then return false end
  call('XGROUP', 'DELCONSUMER', queue.stream, group, worker)
  call('HDEL', key('workers'), worker)
  call('DEL', wake_stream(worker))
  return true
end
