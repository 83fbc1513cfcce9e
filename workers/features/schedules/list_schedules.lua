local queue, args = ...
local now = require('broker.lib.clock').now
local records = require('features.schedules.records')

local call = redis.call

local index, listed = queue:key('schedules'), { now = now, records = {}, matching = 0 }
local names = args.names or {}
if args.after then
  names = call('ZRANGEBYLEX', index, '(' .. args.after, '+', 'LIMIT', 0, args.count)
elseif args.prefix then
  -- No text has the byte 255. An offset in a range of names would cost a step for each.
  listed.matching = call('ZLEXCOUNT', index, '[' .. args.prefix, '(' .. args.prefix .. '\255')
  local first = call('ZLEXCOUNT', index, '-', '(' .. args.prefix) + args.offset
  local count = math.min(args.count, listed.matching - args.offset)
  if count > 0 then names = call('ZRANGE', index, first, first + count - 1) end
end
for at, name in ipairs(names) do
  listed.records[at] = records.read(queue, name)
end
return cmsgpack.pack(listed)
