local queue, args = ...
local now = require('broker.lib.clock').now
local records = require('features.schedules.records')
local whole = require('broker.lib.basics').whole

local call = redis.call

local record = records.read(queue, args.name)
records.check(queue, record)
records.define(record, args.definition)
record.declared_at = now
call('HSET', record.key, 'declared_at', whole(now))
call('HDEL', record.key, 'is_stored', 'problem')
if record.is_stored then records.unlist(queue, args.name) end
if args.rewind then records.rewind(record) end
if record.rule ~= args.rule then
  call('HSET', record.key, 'rule', args.rule, 'since', args.since)
end
records.keep(queue, record, args.keep)
