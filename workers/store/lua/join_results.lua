-- The results of the join `id` from number `first` up to `total`, as many as fit in one reply.
-- A member without one gives null. Returns nothing if the join is gone.
-- uses: join_members

local join, results, bytes = { id = args.id, home = queue }, {}, 0
if not call('ZSCORE', key('joins'), args.id) then return false end
for index = args.first, math.min(args.total, args.first + 1000) - 1 do
  local stored = call('HMGET', join_key(join, 'results'), index, 'hints:' .. index)
  results[#results + 1] = with_hints(stored[1] or 'null', stored[2])
  bytes = bytes + #results[#results]
  if bytes > MAX_BYTES then break end
end
return results
