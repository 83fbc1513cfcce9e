-- Note whether the server `evicts` keys that have a TTL. See lib/lifetimes.lua.

allow_when_full()
if args.evicts then return call('SET', key('evicts'), 1) end
call('DEL', key('evicts'))
