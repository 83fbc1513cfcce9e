local queue, args = ...
local records = require('features.schedules.records')

local call = redis.call

local record = records.read(queue, args.name)
if record.is_declared then return 'declared' end
queue:allow_when_full()
records.unlist(queue, args.name)
if not records.exists(record) then return 'unknown' end
call('ZREM', queue:key(records.DECLARED), args.name)
require('broker.lib.lifetimes').persist(queue, record.key) -- which takes it out of `expiring`
call('DEL', record.key)
return 'deleted'
