-- The next partitions that have a backlog, after the one in ARGV[2].
-- Returns each one's escaped name and its length, and the last one unless none is left.
-- uses: backlog

local from, found = '(' .. ARGV[2], {}
local partitions =
  call('ZRANGEBYLEX', key('backlog:partitions'), from, '+', 'LIMIT', 0, MAX_ENTRIES)
for at, partition in ipairs(partitions) do
  found[at] = { partition, call('ZLEXCOUNT', order_of(partition), '[0', '+') }
end
return { found, partitions[MAX_ENTRIES] or false }
