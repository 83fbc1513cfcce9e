local queue, args = ...
local hooks = require('broker.lib.hooks')
local leases = require('broker.lib.leases')
local totals = require('broker.lib.totals')

-- XDEL is allowed on a full server. A call with no entries asks whether the server takes writes.
if #args.entries == 0 then queue:allow_when_full() end
local owned, refused = leases.confirm(queue, args.worker, args.entries)
local cancelled = {}
for at = queue:uses('cancelled') and #owned or 0, 1, -1 do
  if leases.is_cancelled(queue, owned[at]) then table.insert(cancelled, table.remove(owned, at)) end
end
if #owned > 0 then
  redis.call('XDEL', queue.stream, unpack(owned))
  redis.call('XACK', queue.stream, queue.group, unpack(owned))
  totals.add(queue, 'processed', #owned)
end
return { refused, cancelled, hooks.first('has_ready', queue) and 1 or 0 }
