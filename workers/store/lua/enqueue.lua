-- Enqueue with a delay or a dedup key, and return the message's id.
-- The arguments are the terms of `add`, and the entry's fields follow them.
-- uses: messages

require_room(queue, args)
return add(queue, {unpack(ARGV, 2)}, args)
