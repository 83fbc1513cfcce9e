local queue, args = ...
local listing = require('broker.inspect.listing')
local messages = require('broker.lib.messages')
local orders = require('broker.inspect.orders')

-- These orders are how an operator empties a full server.
queue:allow_when_full()
return listing.through(args.ids, function(id)
  local message, stamp = messages.find(queue, id), args.stamps and args.stamps[id]
  if message then message.must_free_memory = args.must_free_memory end
  return { id, message and orders.carry_out(queue, message, args.action, stamp) or 'gone' }
end)
