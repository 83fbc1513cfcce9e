-- Stores a new join, and starts its members.
--
-- A `plan` has the join's `id`, `home` and `total`, and its `members` from number `first` on. The
-- part that begins at 0 also has the callbacks, `then` and perhaps `otherwise`.

local adding = require('broker.enqueue.adding')
local basics = require('broker.lib.basics')
local fields = require('broker.lib.fields')
local joins = require('features.joins.joins')
local now = require('broker.lib.clock').now

local call = redis.call

local plans = {}

-- A producer that stops storing a join leaves nothing after this long.
local KEEP_WHILE_STORING = 300000

function plans.check(queue, plan)
  queue:other(plan.home):check('zset', 'joins')
  for _, list in ipairs({ plan.members, { plan['then'], plan.otherwise } }) do
    for _, each in ipairs(list) do
      adding.check(queue:other(each.queue), each.terms)
    end
  end
end

-- The last part opens the join. Returns it, or nothing if its earlier parts are gone.
function plans.store(queue, plan)
  local join = joins.open(queue:other(plan.home), plan.id)
  local record, staged = join:key(), join:key('staged')
  if plan.first == 0 then
    call('HSET', record, 'status', 'storing', 'total', plan.total, 'succeeded', 0, 'failed', 0)
    call('HSET', record, 'then', cmsgpack.pack(plan['then']))
    if plan.otherwise then call('HSET', record, 'otherwise', cmsgpack.pack(plan.otherwise)) end
    call('ZADD', join.home:key('joins'), now, join.id)
  elseif join:get('status') ~= 'storing' or call('LLEN', staged) ~= plan.first then
    return
  end
  for _, member in ipairs(plan.members) do
    call('RPUSH', staged, cmsgpack.pack(member))
  end
  if plan.first + #plan.members < plan.total then
    call('PEXPIRE', record, KEEP_WHILE_STORING)
    call('PEXPIRE', staged, KEEP_WHILE_STORING)
    return join
  end
  call('PERSIST', record)
  call('PERSIST', staged)
  call('HSET', record, 'status', 'open')
  join:close_if_done()
  return join
end

-- Put `count` stored members into their queues, or else as many as a short call can.
-- Returns whether any are left.
function plans.start(join, count)
  local staged, bytes, status, total = join:key('staged'), 0, join:get('status', 'total')
  if status ~= 'open' then return false end
  for _ = 1, count or basics.MAX_ENTRIES do
    local packed = call('LINDEX', staged, 0)
    if not packed then break end
    local member = cmsgpack.unpack(packed)
    local queue, index = join.home:other(member.queue), total - call('LLEN', staged)
    adding.check(queue, member.terms)
    fields.add(member.fields, 'wq1.join', join:as_field({ index = index }))
    local id = adding.add(queue, member.fields, member.terms)
    call('HSET', join:key('members'), index, cmsgpack.pack({ queue = member.queue, id = id }))
    call('LPOP', staged)
    bytes = bytes + #packed
    if bytes > basics.MAX_BYTES and not count then break end
  end
  return call('EXISTS', staged) == 1
end

return plans
