local queue, args = ...
local as_map = require('broker.lib.basics').as_map
local fields = require('broker.lib.fields')
local leases = require('broker.lib.leases')
local messages = require('broker.lib.messages')
local notes = require('broker.lib.notes')

local call = redis.call

local function reply(task, status, note, reason, result, details)
  return {
    task or false,
    status,
    note.failures or 0,
    reason or false,
    notes.whole_error(queue, note.error),
    note.progress or false,
    result or false,
    details or false,
  }
end

local function payload_in(map)
  return fields.with_hints(map.data or '', map['wq1.hints'])
end

local function state_of_live(message)
  local note = message.entry and notes.of(queue, message.entry) or {}
  local status = leases.is_leased(queue, message) and 'processing' or 'pending'
  if leases.is_cancelled(queue, message.entry) then
    status, note.error = 'cancelled', nil
  elseif args.waiter then
    queue:allow_when_full()
    require('features.results.waiting').add(queue, args.id, args.waiter)
  end
  local deliveries = (message.count or 0) + (tonumber(message.map[fields.DELIVERED]) or 0)
  local details = args.whole and { payload_in(message.map), deliveries }
  return reply(fields.task_in(message.map.data), status, note, note.invalid, nil, details)
end

local function state_of_parked(note)
  local packed = args.whole and call('HGET', queue:key('dead:fields'), args.id)
  local details = packed
    and { payload_in(as_map(cmsgpack.unpack(packed))), note.delivery, note.parked_at }
  return reply(note.task or fields.task_in(note.preview), 'failed', note, note.reason, nil, details)
end

local message = messages.find(queue, args.id)
if message then return state_of_live(message) end

local parked = call('HGET', queue:key('dead:notes'), args.id)
if parked then return state_of_parked(cmsgpack.unpack(parked)) end

local record = require('features.results.records').read(queue, args.id)
if not record then return false end
return reply(record.task, record.status, record, nil, (args.waiter or args.whole) and record.result)
