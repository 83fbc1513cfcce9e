local queue, args = ...
local now = require('broker.lib.clock').now

queue:allow_when_full()
require('features.figures.periods').add(queue, now, cmsgpack.unpack(args.tally))
