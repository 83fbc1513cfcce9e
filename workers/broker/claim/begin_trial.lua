local queue, args = ...
local crashes = require('broker.recover.crashes')
local leases = require('broker.lib.leases')

queue:allow_when_full()
if not leases.owns(queue, args.worker, args.entry, args.count) then return 0 end
crashes.begin_trial(queue, args.entry, args.worker, args.count, args.alone_for)
return 1
