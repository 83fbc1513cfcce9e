-- The next partitions that have a backlog, after the one whose key is ARGV[2].
-- Returns each one's name and length, and the last one's key unless none is left.
-- uses: backlog

local order, partition, found = key('backlog:order'), ARGV[2], {}
for at = 1, MAX_ENTRIES do
  local item = call('ZRANGEBYLEX', order, '(' .. partition .. '~', '+', 'LIMIT', 0, 1)[1]
  if not item then return { found, false } end
  partition = string.sub(item, 1, 4 + string.sub(item, 1, 4))
  found[at] = {
    string.sub(partition, 5),
    call('ZLEXCOUNT', order, '[' .. partition .. '0', '(' .. partition .. '~'),
  }
end
return { found, partition }
