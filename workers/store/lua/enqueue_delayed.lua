-- What `add_new` does for one message with only a delay. Redis defines a script's functions at each
-- call, and this needs few. The arguments are its terms, and the entry's fields follow them.
-- uses: adding

require_writable(key('delayed'), 'zset')
store_delayed(args.id, { unpack(ARGV, 2) }, now + args.delay + 1)
return args.id
