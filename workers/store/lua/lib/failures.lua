-- What follows a run that is over and was not acknowledged: the one rule, whoever reports it.
--
-- A `run` has its `entry`, its delivery `count` and a `delay`. One that failed has an `error` and a
-- `cause`, and one that is to be parked a `reason`. Its own worker adds what the message's fields
-- say. Others report it `by_proxy`, and the message is read for them.
-- The caller must end with `store_retries`.
-- uses: adding

local has_checked_retries = false

local function wait(run, note, earlier_error)
  local message = run.by_proxy and message_at(run.entry)
  local facts = message or run
  if has_successor(facts.debounce, facts.id) then -- a newer message replaces one that waits
    message = message or message_at(run.entry) or run
    message.keep, message.note = run.keep, note
    return end_message(message, 'cancelled')
  end
  if not has_checked_retries then require_keys(queue, 'notes', 'errors', 'retries', 'failing') end
  has_checked_retries = true
  if run.error then
    retain_error(run.error, args.error_parts or {})
    release_error(earlier_error)
  end
  if next(note) then
    save(key('notes'), run.entry, note)
  elseif is_in_use('notes') then
    call('HDEL', key('notes'), run.entry)
  end
  if run.error or note.invalid then
    call('ZADD', key('failing'), exact_now, run.entry)
    note_use('failing')
  elseif is_in_use('failing') then
    call('ZREM', key('failing'), run.entry)
  end
  -- Past its expiry it would only be dropped, and may hold up its partition until it is.
  local expires_at = message and tonumber(message.map[EXPIRES]) or math.huge
  add_retry(run.entry, math.min(now + run.delay, math.max(now, expires_at)) + 1)
  suspend_place(run.entry)
end

local function retry_after_run(run)
  local note, earlier_error = note_after_run(run.entry, run)
  note.invalid_since = nil
  wait(run, note, earlier_error)
end

-- Returns 'parked', or else why not. It then waits for the visibility timeout, and runs again.
local function park_after_run(run)
  local note = note_after_run(run.entry, run)
  note.parked_by = run.cause
  local refusal = refusal_of(park, run.entry, run.count, note, run.reason, run.keep)
  if not refusal then return 'parked' end
  run.delay = args.visibility
  retry_after_run(run)
  count_outcome('errored', 1)
  return 'not parked, and will be tried again: ' .. refusal
end

-- Before a lease is taken from a worker that may be only cut off, and may yet report a timeout.
local function note_lapse(entry, worker, count)
  local note = note_of(entry) or {}
  note.lapsed = worker .. ' ' .. count
  save(key('notes'), entry, note)
end

-- The message is no longer that worker's to retry or to park, but the failure counts, once.
local function count_late_timeout(worker, run)
  local note = note_of(run.entry)
  if not note or note.lapsed ~= worker .. ' ' .. run.count then return end
  note.lapsed, note.failures = nil, (note.failures or 0) + 1
  note.ended = math.max(note.ended or 0, run.count)
  save(key('notes'), run.entry, note)
end
