-- Who waits for a message to end. Each waiting process reads a stream of its own.

local now = require('broker.lib.clock').now

local call = redis.call

local waiting = {}

local WAITER_MILLIS = 15000

function waiting.add(queue, id, waiter)
  local waiters = queue:load('waiters', id) or {}
  for name, since in pairs(waiters) do
    if now - since > WAITER_MILLIS then waiters[name] = nil end
  end
  waiters[waiter] = now
  queue:save('waiters', id, waiters)
  call('PEXPIRE', queue:key('waiters'), WAITER_MILLIS)
end

local function notify_each(queue, id)
  local waiters = queue:load('waiters', id)
  for name in pairs(waiters or {}) do
    call('XADD', queue:key('waiter:' .. name), 'MAXLEN', 2000, '*', 'ended', id)
    call('PEXPIRE', queue:key('waiter:' .. name), 5000)
  end
  if waiters then call('HDEL', queue:key('waiters'), id) end
end

-- Waiters also read the state every few seconds, so a refusal here must not fail the step.
function waiting.notify(queue, id)
  pcall(notify_each, queue, id)
end

return waiting
