-- What follows a run that is over and was not acknowledged: the one rule, whoever reports it.
--
-- A `run` has its `entry`, its delivery `count` and a `delay`. One that failed has an `error`, its
-- `error_parts` and a `cause`, and one that is to be parked a `reason`. Its own worker adds its
-- `id` and `map`. Others report it `by_proxy`, and the message is read for them.

local basics = require('broker.lib.basics')
local clock = require('broker.lib.clock')
local ending = require('broker.settle.ending')
local fields = require('broker.lib.fields')
local hooks = require('broker.lib.hooks')
local leases = require('broker.lib.leases')
local messages = require('broker.lib.messages')
local notes = require('broker.lib.notes')
local parking = require('broker.settle.parking')
local totals = require('broker.lib.totals')
local waking = require('broker.lib.waking')

local call, now = redis.call, clock.now

local failures = {}

local function charge(note, run)
  note.failures, note.ended = (note.failures or 0) + 1, math.max(note.ended or 0, run.count)
end

-- The entry's note with the run counted in, and the error that the note had before. The run did
-- not crash its worker, so crashes that the message shared stop counting against it.
local function note_after(queue, run)
  local note = notes.of(queue, run.entry) or {}
  local earlier_error = note.error
  note.suspected, note.isolate, note.invalid, note.is_held_back = nil, nil, nil, nil
  note.progress = run.progress or note.progress
  if run.can_expire then note.ended = run.count end -- or it would pass for interrupted
  if run.error then
    charge(note, run)
    note.error, note.cause = run.error, run.cause
  end
  return note, earlier_error
end

local function store_note(queue, run, note, earlier_error)
  if run.error then
    notes.retain_error(queue, run.error, run.error_parts)
    notes.release_error(queue, earlier_error)
  end
  if next(note) then
    queue:save('notes', run.entry, note)
  elseif queue:uses('notes') then
    call('HDEL', queue:key('notes'), run.entry)
  end
  if run.error or note.invalid then
    call('ZADD', queue:key('failing'), clock.exact, run.entry)
    queue:note_use('failing')
  elseif queue:uses('failing') then
    call('ZREM', queue:key('failing'), run.entry)
  end
end

-- Each run has its `note`, and the `earlier_error` in that.
local function wait(queue, runs)
  queue:check('hash', 'notes', 'errors')
  queue:check('zset', 'retries', 'failing')
  local waiting, replaced = {}, {}
  for _, run in ipairs(runs) do -- it only reads, so a refusal here has counted no failure
    run.message = run.by_proxy and messages.at(queue, run.entry)
    table.insert(hooks.first('is_replaced', queue, run.message or run) and replaced or waiting, run)
  end
  local entries, due_times = {}, {}
  for at, run in ipairs(waiting) do
    store_note(queue, run, run.note, run.earlier_error)
    -- Past its expiry it would only be dropped, and may hold up others until it is.
    local expires_at = run.message and tonumber(run.message.map[fields.EXPIRES]) or math.huge
    entries[at], due_times[at] = run.entry, math.min(now + run.delay, math.max(now, expires_at)) + 1
  end
  if #entries > 0 then
    waking.set_all_due(queue, 'retries', entries, due_times)
    leases.renew(queue, leases.WAITING, entries)
    hooks.each('suspended', queue, entries)
  end
  for _, run in ipairs(replaced) do -- only now, since an ending may ask who holds the others
    local message = run.message or messages.at(queue, run.entry) or run
    message.keep, message.note = run.keep, run.note
    run.refusal = basics.refusal_of(ending.finish, queue, message, 'cancelled')
  end
end

local function raise_if_refused(run)
  if run.refusal then error(run.refusal, 0) end
end

-- A run that Redis refuses on its own gets its `refusal`.
function failures.retry_all(queue, runs)
  for _, run in ipairs(runs) do
    run.note, run.earlier_error = note_after(queue, run)
    run.note.invalid_since = nil
  end
  wait(queue, runs)
end

function failures.retry(queue, run)
  failures.retry_all(queue, { run })
  raise_if_refused(run)
end

-- Returns 'parked', or else why not. It then waits for the `visibility` timeout, and runs again.
function failures.park(queue, run, visibility)
  local note = note_after(queue, run)
  local refusal = basics.refusal_of(parking.park_entry, queue, run.entry, note, run)
  if not refusal then return 'parked' end
  run.delay = visibility
  failures.retry(queue, run)
  totals.add(queue, 'errored', 1)
  return 'not parked, and will be tried again: ' .. refusal
end

-- Its payload fails validation. A newer release may understand it, so it is given some `patience`.
function failures.invalid(queue, run, patience, visibility)
  local note = note_after(queue, run)
  note.invalid, note.invalid_since = run.reason, math.min(note.invalid_since or now, now)
  if now - note.invalid_since >= patience then return failures.park(queue, run, visibility) end
  run.note = note
  wait(queue, { run })
  raise_if_refused(run)
end

-- Before a lease is taken from a worker that may be only cut off, and may yet report a timeout.
function failures.note_lapse(queue, entry, worker, count)
  local note = notes.of(queue, entry) or {}
  note.lapsed = worker .. ' ' .. count
  queue:save('notes', entry, note)
end

-- The message is no longer that worker's to retry or to park, but the failure counts, once.
function failures.count_late_timeout(queue, worker, run)
  local note = notes.of(queue, run.entry)
  if not note or note.lapsed ~= worker .. ' ' .. run.count then return end
  note.lapsed = nil
  charge(note, run)
  queue:save('notes', run.entry, note)
end

return failures
