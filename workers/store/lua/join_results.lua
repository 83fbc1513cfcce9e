-- The results of the join `id` from number `first` up to `total`, as many as fit in one reply.
-- A member without one gives null. Returns nothing if the join is gone.
-- uses: join_members

local join, results, bytes = { id = args.id, home = queue }, {}, 0
if not call('ZSCORE', key('joins'), args.id) then return false end
for index = args.first, math.min(args.total, args.first + 1000) - 1 do
  results[#results + 1] = call('HGET', join_key(join, 'results'), index) or 'null'
  bytes = bytes + #results[#results]
  if bytes > MAX_BYTES then break end
end
return results
