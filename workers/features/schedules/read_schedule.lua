local queue, args = ...
local as_map = require('broker.lib.basics').as_map
local now = require('broker.lib.clock').now

local record = as_map(redis.call('HGETALL', queue:key_for('schedule', args.name)))
return { now, tonumber(record.tick) or 0, record.rule == args.rule and tonumber(record.since) or 0 }
