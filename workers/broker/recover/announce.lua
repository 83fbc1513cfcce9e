local queue, args = ...
local now = require('broker.lib.clock').now

queue:allow_when_full()
for _, each in ipairs(args.queues) do
  each.record.seen = now
  queue:other(each):save('workers', args.worker, each.record)
end
