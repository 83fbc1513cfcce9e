local queue, args = ...
local now = require('broker.lib.clock').now
local waking = require('broker.lib.waking')

local next_due = math.huge
for _, name in ipairs({ 'delayed', 'retries' }) do
  for _, member in ipairs(args.by > 0 and redis.call('ZRANGE', queue:key(name), 0, -1) or {}) do
    redis.call('ZINCRBY', queue:key(name), -args.by, member)
  end
  next_due = math.min(next_due, waking.earliest(queue, name) or math.huge)
end
if args.by > 0 then waking.wake_all(queue) end
return next_due < math.huge and math.max(0, next_due - now)
