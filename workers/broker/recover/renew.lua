local queue, args = ...
local leases = require('broker.lib.leases')

queue:allow_when_full()
if args.record then
  args.record.seen = require('broker.lib.clock').now
  queue:save('workers', args.worker, args.record)
end
if not args.entries then return {} end

local owned, refused = leases.confirm(queue, args.worker, args.entries, args.counts)
leases.renew(queue, args.worker, owned)
return refused
