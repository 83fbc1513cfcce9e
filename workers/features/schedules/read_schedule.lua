local queue, args = ...
local now = require('broker.lib.clock').now
local records = require('features.schedules.records')
local whole = require('broker.lib.basics').whole

local CONFIRM_AFTER = 10000

local record = records.read(queue, args.name)
if record.declared_at and math.abs(now - record.declared_at) > CONFIRM_AFTER then
  redis.pcall('HSET', record.key, 'declared_at', whole(now)) -- a full server refuses it
end
local since = record.rule == args.rule and record.since or 0
return { now, record.tick or 0, since, record.declared_at and 1 or 0 }
