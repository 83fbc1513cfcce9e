-- The tasks that have failed, and that Celery retries. Each retry is a new message to the queue, so
-- nothing else would show that they fail.
--
--   celery:retrying   a task's id -> until when it counts
--   celery:error      the error of the latest

local now = require('broker.lib.clock').now
local whole = require('broker.lib.basics').whole

local call = redis.call

local retries = {}

-- So that one which is retried at once is seen at all.
local BEYOND_ITS_DELAY = 2000
local MOST = 10000

-- A `retry` has the task's `id`, its `error`, and its `delay`.
function retries.note(queue, retry)
  local key = queue:key('celery:retrying')
  call('ZADD', key, whole(now + retry.delay + BEYOND_ITS_DELAY), retry.id)
  local spent = math.max(call('ZCOUNT', key, '-inf', whole(now)), call('ZCARD', key) - MOST)
  if spent > 0 then call('ZREMRANGEBYRANK', key, 0, spent - 1) end
  local lasts = whole(call('ZRANGE', key, -1, -1, 'WITHSCORES')[2] - now)
  call('PEXPIRE', key, lasts)
  call('SET', queue:key('celery:error'), retry.error, 'PX', lasts)
end

return retries
