-- The state of the message `id`: its task, status, failures, the reason that it was parked or is
-- invalid, its last error, progress and result. Nothing if it is not known.
-- A `waiter` is given the result, or else is notified when the message ends.
-- With `whole` the result is given too and, unless the message has ended, a list of its payload,
-- its number of deliveries, and when it was parked.
-- uses: ending

local function reply(task, status, note, reason, result, details)
  return {
    task or false,
    status,
    note.failures or 0,
    reason or false,
    whole_error(note.error or ''),
    note.progress or false,
    result or false,
    details or false,
  }
end

local function payload_in(map)
  return with_hints(map.data or '', map['wq1.hints'])
end

-- `is_leased` has found the group in which it is pending, if there is one.
local function details_of_live(message)
  local entry = message.entry
  local row = message.group and call('XPENDING', queue.stream, message.group, entry, entry, 1)[1]
  local deliveries = (row and row[4] or 0) + (tonumber(message.map[DELIVERED]) or 0)
  return { payload_in(message.map), deliveries }
end

local function details_of_parked(note)
  local map = as_map(cmsgpack.unpack(call('HGET', key('dead:fields'), args.id)))
  return { payload_in(map), note.delivery, note.parked_at }
end

local message = find_message(args.id)
if message then
  local note = message.entry and load(key('notes'), message.entry) or {}
  local status = is_leased(message) and 'processing' or 'pending'
  if message.entry and is_cancelled(message.entry) then
    status, note.error = 'cancelled', nil
  elseif args.waiter then
    allow_when_full()
    add_waiter(args.id, args.waiter)
  end
  return reply(
    task_in(message.map.data),
    status,
    note,
    note.invalid,
    nil,
    args.whole and details_of_live(message)
  )
end

local parked = call('HGET', key('dead:notes'), args.id)
if parked then
  local note = cmsgpack.unpack(parked)
  local task = note.task or task_in(note.preview)
  return reply(task, 'failed', note, note.reason, nil, args.whole and details_of_parked(note))
end

local record = get_unless_lapsed(key_for('result', args.id))
if not record then return end
local line_end = string.find(record, '\n', 1, true)
local summary = cjson.decode(string.sub(record, 1, line_end))
local status, task, failures, progress, hints = unpack(summary)
local result = (args.waiter or args.whole)
  and line_end < #record
  and with_hints(string.sub(record, line_end + 1), hints)
return reply(task, status, { failures = failures, progress = progress }, nil, result)
