local queue, args = ...

local call = redis.call

queue:allow_when_full()
for at, mark in ipairs(args.marks) do
  local key, entry, value = unpack(mark)
  -- Those before the last are of runs that have ended, and whose acks may have come already.
  if at == #args.marks or call('HEXISTS', key, entry) == 1 then call('HSET', key, entry, value) end
end
