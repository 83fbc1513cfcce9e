-- Like `enqueue_delayed`, for one message with only a dedup key.
-- uses: adding

local first, claim = holder_of(args.dedup)
if first and not will_never_run(claim) then return first end
require_writable(key('dedup'), 'hash')
local fields = { unpack(ARGV, 2) }
add_field(fields, DEDUP, args.dedup)
local id = call('XADD', queue.stream, '*', unpack(fields))
save(key('dedup'), args.dedup, { id = id, keep = args.keep, seen = now })
return id
