local queue = ...
local as_map = require('broker.lib.basics').as_map
local hooks = require('broker.lib.hooks')
local leases = require('broker.lib.leases')
local now = require('broker.lib.clock').now
local waking = require('broker.lib.waking')

local call = redis.call

local stats = {
  entries = call('XLEN', queue.stream),
  dead = call('ZCARD', queue:key('dead')),
  failing = call('ZCARD', queue:key('failing')),
  paused = call('EXISTS', queue:key('paused')) == 1,
  totals = as_map(call('HGETALL', queue:key('totals'))),
  deaths = require('broker.recover.deaths').recent(queue),
  now = now,
  oldest = now, -- since when a ready message has waited
}

local function consider(entry)
  stats.oldest = math.min(stats.oldest, tonumber(string.match(entry, '^%d+')))
end

local function count_due(name)
  stats.oldest = math.min(stats.oldest, waking.earliest(queue, name) or now)
  return call('ZCOUNT', queue:key(name), '-inf', now)
end

local group = stats.entries > 0 and leases.group(queue)
local counts, pending = {}, 0
if group then
  counts, pending = leases.totals(queue)
end

-- XINFO's `lag` is wrong after XDEL, so new entries are those that are not pending.
local skipped = hooks.first('unread_after', queue)
local after = group and '(' .. (skipped or group['last-delivered-id']) or '-'
local first_new = call('XRANGE', queue.stream, after, '+', 'COUNT', 1)[1]
local new = first_new and math.max(skipped and 0 or 1, stats.entries - pending) or 0
if new > 0 then consider(first_new[1]) end

local put_back, waiting = 0, counts[leases.WAITING] or 0
for _, holder in ipairs({ leases.RETURNED, leases.SUSPECTS }) do
  if (counts[holder] or 0) > 0 then
    put_back = put_back + counts[holder]
    consider(leases.of(queue, holder, 1)[1][1])
  end
end

local due = count_due('delayed') + (waiting > 0 and math.min(waiting, count_due('retries')) or 0)
stats.ready = new + put_back + due
stats.running = pending - put_back - waiting
stats.delayed = call('ZCARD', queue:key('delayed')) + waiting - due
hooks.each('count', queue, stats)
stats.oldest_ready_age, stats.oldest = (now - stats.oldest) / 1000, nil
return cjson.encode(stats)
