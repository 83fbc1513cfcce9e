local queue, args = ...
local lifetimes = require('broker.lib.lifetimes')
local now = require('broker.lib.clock').now

local call = redis.call

local record = queue:key_for('schedule', args.name)
for _, field in ipairs(args.rewind and { 'tick', 'since' } or {}) do
  if (tonumber(call('HGET', record, field)) or 0) > now then call('HSET', record, field, now) end
end
if call('HGET', record, 'rule') == args.rule then return end
call('HSET', record, 'rule', args.rule, 'since', args.since)
lifetimes.expire_at(queue, record, now + args.keep)
