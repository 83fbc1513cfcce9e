-- What `add_new` does for one message with only a dedup key. See `enqueue_delayed` for why.
-- uses: adding

local original = original_of(args.dedup)
if original then return original end
require_writable(key('dedup'), 'hash')
local fields = { unpack(ARGV, 2) }
add_field(fields, DEDUP, args.dedup)
local id = call('XADD', queue.stream, '*', unpack(fields))
save(key('dedup'), args.dedup, { id = id, keep = args.keep, seen = now })
return id
