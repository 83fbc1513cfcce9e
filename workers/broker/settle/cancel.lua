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
if not ending.cancel(queue, message, args.running, args.force) then return false end
return leases.is_cancelled(queue, message.entry) and 'claimed' or 'ended'
