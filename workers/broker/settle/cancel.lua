local queue, args = ...
local ending = require('broker.settle.ending')
local fields = require('broker.lib.fields')
local leases = require('broker.lib.leases')
local messages = require('broker.lib.messages')

local message = messages.find(queue, args.id)
if not message or (args.task and args.task ~= fields.task_in(message.map.data)) then
  return false
end
message.keep = args.keep
queue:allow_when_full()
local is_new = ending.cancel(queue, message, args.running)
if not leases.is_cancelled(queue, message.entry) then return is_new and 'ended' end
if args.force then
  local note = queue:load('notes', message.entry) or {}
  is_new, note.forced = is_new or not note.forced, true
  queue:save('notes', message.entry, note)
end
return is_new and 'claimed'
