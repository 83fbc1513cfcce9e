-- Renew for a `worker` that is alive but silent, beginning at the entry `start`.
-- Returns where to go on, or nothing at the end.
-- uses: leases

local worker, entries = args.worker, {}
allow_when_full()

for at, row in ipairs(pending_of(worker, MAX_ENTRIES, args.start)) do
  entries[at] = row[1]
end
local last = entries[MAX_ENTRIES]
renew(worker, entries)
local record = not last and load(key('workers'), worker)
if record then
  record.missed_at, record.host_time = nil, args.host_time -- its silence is over
  publish(worker, record)
end
return last and '(' .. last
