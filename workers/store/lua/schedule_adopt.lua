-- Note `since` when the schedule `name` has had its `rule`, so that no earlier tick is caught up.
-- With `rewind` the clock has stepped back, and ticks that now lie in the future are forgotten.
-- uses: lifetimes

local record = key_for('schedule', args.name)
for _, field in ipairs(args.rewind and { 'tick', 'since' } or {}) do
  if (tonumber(call('HGET', record, field)) or 0) > now then call('HSET', record, field, now) end
end
if call('HGET', record, 'rule') == args.rule then return end
call('HSET', record, 'rule', args.rule, 'since', args.since)
expire_at(record, now + args.keep)
