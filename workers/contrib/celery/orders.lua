-- What an operator's orders need for a task of Celery's.

local fields = require('broker.lib.fields')

local orders = {}

-- It has ended while it waited in Celery's list, where the oldest are on the right.
function orders.remove_from_list(message)
  redis.call('LREM', message.list, -1, message.map.envelope)
end

-- Celery would put the task off again until the `eta` in its envelope.
function orders.drop_eta(queue, message)
  local envelope, count = string.gsub(message.map.envelope, '("eta": ?)"[^"]*"', '%1null', 1)
  if count == 0 then return end
  local list = fields.without(message.fields, 'envelope')
  fields.add(list, 'envelope', envelope)
  redis.call('HSET', queue:key('delayed:fields'), message.id, cmsgpack.pack(list))
end

return orders
