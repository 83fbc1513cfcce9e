-- Find a key of the queue that does not have its type in `kinds`.
-- Returns its name, the type that it has and the one that it should have.

local kinds = { [queue.stream] = 'stream' }
for name, kind in pairs(args.kinds) do
  kinds[key(name)] = kind
end
for name, kind in pairs(kinds) do
  local found = call('TYPE', name).ok
  if found ~= kind and found ~= 'none' then return { name, found, kind } end
end
return false
