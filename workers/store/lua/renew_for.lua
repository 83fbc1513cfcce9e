-- Renew for a worker that lives but cannot speak.
-- ARGV: group, worker, where to begin. Returns where to go on, or nothing at the end.
-- uses: queue leases

local worker, entries = ARGV[2], {}
work_even_when_full()

local record = load(key('workers'), worker)
if record then
  record.seen = now
  save(key('workers'), worker, record)
end

for at, row in ipairs(pending_of(worker, MAX_ENTRIES, ARGV[3])) do entries[at] = row[1] end
local last = entries[MAX_ENTRIES]
renew(worker, entries)
return last and '(' .. last
