local queue, args = ...
local lifetimes = require('broker.lib.lifetimes')

local record = queue:key_for('job', args.id)
return lifetimes.has_lapsed(queue, record) and {} or redis.call('HGETALL', record)
