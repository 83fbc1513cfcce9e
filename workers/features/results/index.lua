-- Lists the messages that have ended and are kept. Only operators read it.
--
--   results:STATUS   id -> when it ended, in microseconds. It lasts as long as its last record.

local clock = require('broker.lib.clock')
local lifetimes = require('broker.lib.lifetimes')

local call = redis.call

local index = {}

local MOST_LISTED = 100000

local last_score = clock.micros

function index.key(queue, status)
  return queue:key('results:' .. status)
end

-- Up to `most`, and only from the old end, so a reader may still meet ids that have no record.
local function remove_lapsed(queue, key, most)
  local oldest = call('ZRANGE', key, 0, 0)
  local function has_lapsed(id)
    return id and call('EXISTS', queue:key_for('result', id)) == 0
  end
  if not has_lapsed(oldest[1]) then return end
  local lapsed = 1
  oldest = call('ZRANGE', key, 0, most - 1)
  while has_lapsed(oldest[lapsed + 1]) do
    lapsed = lapsed + 1
  end
  call('ZREMRANGEBYRANK', key, 0, lapsed - 1)
end

function index.add(queue, status, ids, longest_keep)
  local key, scored = index.key(queue, status), {}
  for at = 1, #ids do
    last_score = last_score + 1
    scored[2 * at - 1], scored[2 * at] = last_score, ids[at]
  end
  call('ZADD', key, unpack(scored))
  call('ZREMRANGEBYRANK', key, 0, -MOST_LISTED - 1)
  remove_lapsed(queue, key, 2 * #ids)
  lifetimes.keep_until(queue, key, clock.now + longest_keep)
end

return index
