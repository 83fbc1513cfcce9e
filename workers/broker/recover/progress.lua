local queue, args = ...
local leases = require('broker.lib.leases')

queue:allow_when_full()
for _, row in ipairs(args.progress) do
  local entry, count, value = unpack(row)
  if leases.owns(queue, args.worker, entry, count) then
    local note = queue:load('notes', entry) or {}
    note.progress = value
    queue:save('notes', entry, note)
  end
end
return redis.call('HKEYS', queue:key('cancelled'))
