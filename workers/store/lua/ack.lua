-- The hot path: acknowledge first deliveries that have nothing stored beside them.
-- ARGV[2] lists the entries, as JSON. Returns those that the worker no longer owns, and those
-- that were cancelled while they ran, which are left for `settle`; and whether to poll next.
-- uses: leases

allow_when_full()
local owned, refused = split_by_ownership(args.worker, cjson.decode(ARGV[2]))
local cancelled = {}
for at = is_in_use('cancelled') and #owned or 0, 1, -1 do
  if is_cancelled(owned[at]) then table.insert(cancelled, table.remove(owned, at)) end
end
if #owned > 0 then
  call('XDEL', queue.stream, unpack(owned))
  call('XACK', queue.stream, group, unpack(owned))
  count_outcome('processed', #owned)
end
return { refused, cancelled, needs_poll() and 1 or 0 }
