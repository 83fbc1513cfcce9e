-- What an operator is shown of a message.

local fields = require('broker.lib.fields')
local hooks = require('broker.lib.hooks')
local leases = require('broker.lib.leases')
local notes = require('broker.lib.notes')
local now = require('broker.lib.clock').now

local call = redis.call

local inspection = {}

local PREVIEW_BYTES = 1024
local has_group

function inspection.pending_between(queue, from, to, count)
  if has_group == nil then has_group = leases.group(queue) ~= nil end
  return has_group and call('XPENDING', queue.stream, queue.group, from, to, count) or {}
end

function inspection.pending_at(queue, entry)
  return entry and inspection.pending_between(queue, entry, entry, 1)[1]
end

-- A message's state, and its due time if it waits for one. `holder` is nil unless it is pending.
function inspection.state_of(queue, message, holder)
  if holder and not leases.is_holding(holder) then return 'running' end
  local due = message.place == 'delayed' and call('ZSCORE', queue:key('delayed'), message.id)
    or holder == leases.WAITING and call('ZSCORE', queue:key('retries'), message.entry)
  return due and tonumber(due) > now and 'delayed' or 'ready', due
end

-- An entry's note, when it last failed, and whether it is failing. A failure that an earlier
-- release stored is known only by an error that has no cause.
function inspection.failure_of(queue, entry)
  local note = queue:load('notes', entry) or {}
  local failed_at = call('ZSCORE', queue:key('failing'), entry)
  return note, failed_at, (failed_at or (note.error and not note.cause)) and true or false
end

-- Stands for the cause, so that an order leaves out what fails in another way than was shown.
function inspection.stamp_of(note, is_failing)
  return is_failing and string.sub(redis.sha1hex(note.invalid or note.cause or ''), 1, 12) or ''
end

local function history_of(queue, entry, pending, state)
  local note, failed_at, is_failing = inspection.failure_of(queue, entry)
  return {
    failing = is_failing,
    failures = note.failures,
    error = note.error and notes.whole_error(queue, note.error),
    cause = note.cause,
    reason = note.invalid,
    failed_at = failed_at and failed_at / 1000 or nil,
    crashes = notes.crashes_in(note),
    deliveries = pending[4],
    progress = note.progress,
    owner = state == 'running' and pending[2] or nil,
    cancelled = leases.is_cancelled(queue, entry),
    stamp = inspection.stamp_of(note, is_failing),
    is_held_back = state == 'delayed' and note.is_held_back or nil,
  }
end

-- Adds to the `details` what any message has, be it live, parked or kept. Returns them, packed,
-- with its payload; and how many bytes were read. That is only its beginning, unless it is `whole`.
function inspection.row_of(queue, message, details, whole)
  local data, others, bytes = message.map.data or '', {}, 0
  for name, value in pairs(message.map) do
    if name ~= 'data' and name ~= fields.ID then others[name] = value end
    bytes = bytes + #value
  end
  details.id, details.fields, details.size = message.id, others, details.size or #data
  hooks.each('describe', queue, message, details, whole)
  local packed = cmsgpack.pack(details)
  return { packed, whole and data or string.sub(data, 1, PREVIEW_BYTES) }, #packed + bytes
end

-- The same for a live one, with the attributes of a `Message`. `pending` is its row of XPENDING.
function inspection.describe(queue, message, pending, whole)
  local state, due = inspection.state_of(queue, message, pending and pending[2])
  local details = pending and history_of(queue, message.entry, pending, state) or {}
  details.state, details.task = state, fields.task_in(message.map.data)
  details.due_at = due and due ~= 'inf' and due / 1000 or nil
  -- An entry's id begins with the millisecond in which it was added.
  details.queued_at = message.entry and string.match(message.entry, '^%d+') / 1000
  return inspection.row_of(queue, message, details, whole)
end

return inspection
