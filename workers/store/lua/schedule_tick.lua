-- Enqueue one message for the ticks from `due` to `through`, unless another replica already has.
-- The entry's fields follow the arguments.
-- uses: adding

local record = key_for('schedule', args.name)
if args.due <= (tonumber(call('HGET', record, 'tick')) or 0) then return end
require_writable(record, 'hash')
require_room(args.terms)
add({ unpack(ARGV, 2) }, args.terms)
call('HSET', record, 'rule', args.rule, 'tick', args.through)
call('HSETNX', record, 'since', args.due)
expire_at(record, now + args.keep)
