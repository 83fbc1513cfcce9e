local queue, args = ...
local leases = require('broker.lib.leases')
local notes = require('broker.lib.notes')

local forced = {}
for _, entry in ipairs(redis.call('HKEYS', queue:key('cancelled'))) do
  local is_forced = (notes.of(queue, entry) or {}).forced
  if is_forced and leases.of(queue, args.worker, 1, entry, entry)[1] then
    forced[#forced + 1] = entry
  end
end
return forced
