local queue, args = ...

local call = redis.call

-- A job has no expiry for as long as it has a message.
local function has_message(id, status)
  return call('ZSCORE', queue:key('jobs:' .. status), id) == 'inf'
end

local stopping = {}
for _, id in ipairs(args.ids) do
  local must_stop = call('HEXISTS', queue:key_for('job', id), 'stop') == 1
  if must_stop and (has_message(id, 'cancelled') or has_message(id, 'failed')) then
    stopping[#stopping + 1] = id
  end
end
return { call('ZCOUNT', queue:key('jobs:cancelled'), '+inf', '+inf'), stopping }
