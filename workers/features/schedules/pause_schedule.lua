local queue, args = ...
local now = require('broker.lib.clock').now
local records = require('features.schedules.records')
local whole = require('broker.lib.basics').whole

local call = redis.call

local record = records.read(queue, args.name)
if not (records.exists(record) or args.keep) then return 0 end
if (record.is_paused or false) == args.paused then return 1 end
records.check(queue, record)
queue:allow_when_full()
records.set_problem(queue, record, false)
if args.paused then
  call('HSET', record.key, 'is_paused', 1)
  call('ZREM', queue:key('schedules:due'), args.name)
else
  records.rewind(record)
  call('HSET', record.key, 'tick', whole(now)) -- so that no tick of the pause is caught up
  call('HDEL', record.key, 'is_paused')
  if record.is_stored then
    local due = record.rule == args.rule and args.next or now
    require('features.schedules.timetable').add(queue, args.name, due)
  end
end
if args.keep and not record.is_stored then records.keep(queue, record, args.keep) end
return 1
