-- Enqueue a message that needs more than an XADD, and return its id.
-- The arguments are the terms of `add`, and the entry's fields follow them.
-- uses: adding

require_room(args)
return add_new({ unpack(ARGV, 2) }, args)
