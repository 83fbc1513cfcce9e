local queue, args = ...
local leases = require('broker.lib.leases')

queue:allow_when_full()
local owned, refused = leases.confirm(queue, args.worker, args.entries, args.counts)
leases.renew(queue, args.worker, owned)
return refused
