local queue, args = ...
local MAX_ENTRIES = require('broker.lib.basics').MAX_ENTRIES
local leases = require('broker.lib.leases')
local now = require('broker.lib.clock').now

queue:allow_when_full()
local entries = {}
for at, row in ipairs(leases.of(queue, args.worker, MAX_ENTRIES, args.start)) do
  entries[at] = row[1]
end
leases.renew(queue, args.worker, entries)
if entries[MAX_ENTRIES] then return '(' .. entries[MAX_ENTRIES] end

local record = queue:load('workers', args.worker)
if record then
  record.spoke_at = record.spoke_at or record.seen -- until the worker itself writes its record
  record.seen, record.missed_at, record.host_time = now, nil, args.host_time -- its silence is over
  queue:save('workers', args.worker, record)
end
return false
