-- The hot path: acknowledge first deliveries that have nothing stored beside them.
-- ARGV[2] lists the entries, as JSON. Returns those that the worker no longer owns.
-- uses: leases

allow_when_full()
local owned, refused = split_by_ownership(args.worker, cjson.decode(ARGV[2]))
if #owned > 0 then
  call('XDEL', queue.stream, unpack(owned))
  call('XACK', queue.stream, group, unpack(owned))
  count_outcome('processed', #owned)
end
return refused
