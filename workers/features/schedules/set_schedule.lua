local queue, args = ...
local now = require('broker.lib.clock').now
local records = require('features.schedules.records')

local call = redis.call

local record = records.read(queue, args.name)
if record.is_declared then return 0 end
records.check(queue, record)
records.define(record, args.definition)
local is_new_rule = record.rule ~= args.rule or not records.exists(record)
if is_new_rule then
  call('HSET', record.key, 'rule', args.rule, 'since', require('broker.lib.basics').whole(now))
end
call('HSET', record.key, 'is_stored', 1)
call('HDEL', record.key, 'declared_at')
records.set_problem(queue, record, false)
require('broker.lib.lifetimes').persist(queue, record.key)
call('ZREM', queue:key(records.DECLARED), args.name)
call('ZADD', queue:key('schedules'), 0, args.name)

local is_in_timetable = not record.problem and call('ZSCORE', queue:key('schedules:due'), args.name)
if not record.is_paused and (is_new_rule or not is_in_timetable) then
  require('features.schedules.timetable').add(queue, args.name, is_new_rule and args.next or now)
end
return 1
