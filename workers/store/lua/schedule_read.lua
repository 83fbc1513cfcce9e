-- Return Redis's time, the time up to which the schedule `name` has fired, and since when it has
-- had this `rule`. Either is 0 if there is none.

local record = as_map(call('HGETALL', key_for('schedule', args.name)))
return { now, tonumber(record.tick) or 0, record.rule == args.rule and tonumber(record.since) or 0 }
