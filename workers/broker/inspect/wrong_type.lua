local queue = ...
local hooks = require('broker.lib.hooks')

local kinds = { [queue.stream] = 'stream' }
for _, name in ipairs({ 'dead', 'delayed', 'failing', 'retries' }) do
  kinds[queue:key(name)] = 'zset'
end
for _, name in ipairs({ 'dead:fields', 'dead:notes', 'delayed:fields', 'errors', 'moved' }) do
  kinds[queue:key(name)] = 'hash'
end
for _, name in ipairs({ 'cancelled', 'notes', 'totals', 'workers' }) do
  kinds[queue:key(name)] = 'hash'
end
for _, keys in ipairs(hooks.at('keys')) do
  for name, kind in pairs(keys()) do
    kinds[queue:key(name)] = kind
  end
end
for key, kind in pairs(kinds) do
  local found = redis.call('TYPE', key).ok
  if found ~= kind and found ~= 'none' then return { key, found, kind } end
end
return false
