-- Note `since` when the schedule `name` has had its `rule`, so that no earlier tick is caught up.

local record = key_for('schedule', args.name)
if call('HGET', record, 'rule') == args.rule then return end
call('HSET', record, 'rule', args.rule, 'since', args.since)
call('PEXPIRE', record, args.keep)
