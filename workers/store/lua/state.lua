-- The state of the message `id`: its task, status, failures, the reason that it was parked or is
-- invalid, its last error, progress and result. Nothing if it is not known.
-- A `waiter` is given the result, or else is notified when the message ends.
-- uses: ending

local function reply(task, status, note, reason, result)
  return {
    task or false, status, note.failures or 0, reason or false,
    whole_error(note.error or ''), note.progress or false, result or false,
  }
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
  return reply(task_in(message.map.data), status, note, note.invalid)
end

local parked = call('HGET', key('dead:notes'), args.id)
if parked then
  local note = cmsgpack.unpack(parked)
  return reply(note.task or task_in(note.preview), 'failed', note, note.reason)
end

local packed = call('GET', key_for('result', args.id))
local record = packed and cmsgpack.unpack(packed)
return record and reply(record.task, record.status, record, nil, args.waiter and record.result)
