-- Count a queue's messages by state. Returns the fields of `QueueStats`, as JSON.
-- uses: leases

local stats = {
  entries = call('XLEN', queue.stream),
  dead = call('ZCARD', key('dead')),
  failing = call('ZCARD', key('failing')),
  paused = call('EXISTS', key('paused')) == 1,
  totals = as_map(call('HGETALL', key('totals'))),
  now = now,
}
local oldest = now

local function consider(entry)
  if entry then oldest = math.min(oldest, tonumber(string.match(entry, '^%d+'))) end
end

local function count_due(name)
  oldest = math.min(oldest, earliest(key(name)) or now)
  return call('ZCOUNT', key(name), '-inf', now)
end

local described = stats.entries > 0 and describe_group()
local counts, pending = { [WAITING] = 0, [RETURNED] = 0, [SUSPECTS] = 0 }, 0
if described then
  counts, pending = pending_counts()
end

-- XINFO's `lag` is wrong after XDEL, so new entries are those that are not pending.
local after = described and '(' .. (call('GET', key('skipped')) or described['last-delivered-id'])
  or '-'
local first_new = call('XRANGE', queue.stream, after, '+', 'COUNT', 1)[1]
local new = first_new and stats.entries - pending or 0
if first_new and call('EXISTS', key('skipped')) == 0 then new = math.max(1, new) end
consider(new > 0 and first_new[1])
local backlog = call('ZCARD', key('backlog'))
oldest = math.min(oldest, (earliest(key('backlog')) or math.huge) / 1000)
stats.blocked = call('EXISTS', key('turns')) == 0 and backlog or 0
for _, holder in ipairs({ RETURNED, SUSPECTS }) do
  if counts[holder] > 0 then consider(pending_of(holder, 1)[1][1]) end
end

local put_back_count = counts[RETURNED] + counts[SUSPECTS]
local due = count_due('delayed')
  + (counts[WAITING] > 0 and math.min(counts[WAITING], count_due('retries')) or 0)
stats.ready = math.max(0, new) + backlog + put_back_count + due
stats.running = pending - put_back_count - counts[WAITING]
stats.delayed = call('ZCARD', key('delayed')) + counts[WAITING] - due
stats.oldest_ready_age = (now - oldest) / 1000
return cjson.encode(stats)
