-- Jobs that have ended, and whose backend has yet to stop their work. They still hold their places.
-- Returns how many cancelled jobs are so, and those of `ids` that are.

-- A job has no expiry for as long as it has a message.
local function has_message(id, status)
  return call('ZSCORE', key('jobs:' .. status), id) == 'inf'
end

local stopping = {}
for _, id in ipairs(args.ids) do
  local must_stop = call('HEXISTS', key_for('job', id), 'stop') == 1
  if must_stop and (has_message(id, 'cancelled') or has_message(id, 'failed')) then
    stopping[#stopping + 1] = id
  end
end
return { call('ZCOUNT', key('jobs:cancelled'), '+inf', '+inf'), stopping }
