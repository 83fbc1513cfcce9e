local queue, args = ...

queue:allow_when_full()
if args.evicts then return redis.call('SET', queue:key('evicts'), 1) end
redis.call('DEL', queue:key('evicts'))
