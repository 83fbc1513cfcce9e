local queue, args = ...
local records = require('features.schedules.records')

local call = redis.call

local record = records.read(queue, args.name)
if args.due <= (record.tick or 0) or record.is_stored then return end
record.skips_overlap = not args.overlap
if not record.is_paused then records.enqueue(queue, record, args.due, args.fields, args.terms) end
call('HSET', record.key, 'rule', args.rule, 'tick', args.through)
call('HSETNX', record.key, 'since', args.due)
records.keep(queue, record, args.keep)
