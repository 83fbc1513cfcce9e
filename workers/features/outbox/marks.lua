-- A row's mark says that its message has been stored. It is set in the same step, and outlasts the
-- row, so that no sender can store it again.
--
-- A sender names a `deadline`, soon after it has seen the row. So once the row is deleted, the mark
-- need only outlast such deadlines, however long a sender or its request is held up.

local lifetimes = require('broker.lib.lifetimes')
local now = require('broker.lib.clock').now
local queues = require('broker.lib.queues')

local marks = {}

-- This is only reached if the sender died, and perhaps before it could delete the row.
local KEEP_UNCONFIRMED = 30 * 86400000

local function key_of(queue, token)
  return queue:key_for('outbox', token)
end

function marks.check(queue)
  queues.check_key(queue.stream, 'stream')
  queue:check_access('string', 'outbox:')
  queue:check_if_used('zset', 'expiring')
end

function marks.exists(queue, token)
  return redis.call('EXISTS', key_of(queue, token)) == 1
end

function marks.set(queue, token)
  lifetimes.set(queue, key_of(queue, token), '', KEEP_UNCONFIRMED)
end

function marks.drop_after(queue, token, millis)
  lifetimes.expire_at(queue, key_of(queue, token), now + millis)
end

return marks
