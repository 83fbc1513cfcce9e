local queue, args = ...
local MAX_BYTES = require('broker.lib.basics').MAX_BYTES
local fields = require('broker.lib.fields')
local joins = require('features.joins.joins')

local call = redis.call

local MOST_RESULTS = 1000

if not call('ZSCORE', queue:key('joins'), args.id) then return false end
local key, results, bytes = joins.open(queue, args.id):key('results'), {}, 0
for index = args.first, math.min(args.total, args.first + MOST_RESULTS) - 1 do
  local data, hints = unpack(call('HMGET', key, index, 'hints:' .. index))
  results[#results + 1] = fields.with_hints(data or 'null', hints)
  bytes = bytes + #results[#results]
  if bytes > MAX_BYTES then break end
end
return results
