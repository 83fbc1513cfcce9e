-- A join, and the counting of its members. Its keys lie beside its `home`, which is the queue of
-- its first member.
--
--   joins             id -> when it was made, until its callback has ended
--   join:ID           its status, counts and callbacks, and parked:INDEX for each member that
--                     it waits for in the dead letters
--   join:ID:staged    members that are stored, and not yet in their queues
--   join:ID:members   index -> queue and id of each member that has not ended
--   join:ID:results   index -> what that member returned, and hints:INDEX -> its hints

local adding = require('broker.enqueue.adding')
local fields = require('broker.lib.fields')
local lifetimes = require('broker.lib.lifetimes')
local now = require('broker.lib.clock').now
local queues = require('broker.lib.queues')

local call = redis.call

local joins = {}
local Join = {}
Join.__index = Join

-- A join that ended with no callback is kept this long, so that its handle can tell.
local KEEP_UNANSWERED = 86400000

function joins.open(home, id)
  return setmetatable({ home = home, id = id }, Join)
end

-- The join that a member's or a callback's field names. Anyone can write a field, so check it.
function joins.named_in(queue, field)
  local is_json, named = pcall(cjson.decode, field or '')
  local is_valid = is_json
    and type(named) == 'table'
    and type(named.id) == 'string'
    and type(named.home) == 'table'
    and type(named.home.prefix) == 'string'
  if not is_valid then return nil end
  local join = joins.open(queue:other(named.home), named.id)
  join.index = named.index
  return join
end

-- The field that names it, with further `facts`.
function Join:as_field(facts)
  facts.id, facts.home = self.id, self.home:names()
  return cjson.encode(facts)
end

function Join:key(part)
  return self.home:key('join:' .. self.id .. (part and ':' .. part or ''))
end

function Join:get(...)
  return unpack(call('HMGET', self:key(), ...))
end

function Join:remove(keep)
  call('UNLINK', self:key('staged'), self:key('members'), self:key('results'))
  if keep then
    lifetimes.expire_at(self.home, self:key(), now + keep)
  else
    call('UNLINK', self:key())
  end
  call('ZREM', self.home:key('joins'), self.id)
end

-- Raise now if counting a member would be refused partway.
function Join:check()
  self.home:check('zset', 'joins')
  for _, key in ipairs({ self:key(), self:key('members'), self:key('results') }) do
    queues.check_key(key, 'hash')
  end
  if call('HLEN', self:key('members')) > 1 then return end
  for _, packed in ipairs({ self:get('then', 'otherwise') }) do
    local callback = packed and cmsgpack.unpack(packed)
    if callback then adding.check(self.home:other(callback.queue), callback.terms) end
  end
end

-- Only the step that counts the last member gets past the first test, and `status` then bars it.
function Join:close_if_done()
  local status, total, succeeded, failed, cancelled =
    self:get('status', 'total', 'succeeded', 'failed', 'cancelled')
  if status ~= 'open' or succeeded + failed < tonumber(total) then return end
  status = cancelled and 'cancelled' or failed == '0' and 'succeeded' or 'failed'
  local packed = self:get(status == 'succeeded' and 'then' or 'otherwise')
  call('HSET', self:key(), 'status', status)
  call('HDEL', self:key(), 'then', 'otherwise')
  if not packed then return self:remove(KEEP_UNANSWERED) end

  local callback = cmsgpack.unpack(packed)
  local outcome = self:as_field({
    status = status,
    total = tonumber(total),
    succeeded = tonumber(succeeded),
    failed = tonumber(failed),
  })
  fields.add(callback.fields, 'wq1.joined', outcome)
  local id = adding.add(self.home:other(callback.queue), callback.fields, callback.terms)
  call('HSET', self:key(), 'callback', cmsgpack.pack({ queue = callback.queue, id = id }))
end

function Join:waits_for(index)
  return call('HEXISTS', self:key('members'), tostring(index)) == 1
end

-- The marks only help operators to find such a member among many. Readers check them.
function Join:mark_parked(index, is_parked)
  local field = 'parked:' .. tostring(index)
  if not is_parked then return redis.pcall('HDEL', self:key(), field) end
  if self:waits_for(index) then call('HSET', self:key(), field, 1) end
end

-- The indexes of about so many marked members.
function Join:marked(count)
  local found, indexes = call('HSCAN', self:key(), 0, 'MATCH', 'parked:*', 'COUNT', count)[2], {}
  for at = 1, #found, 2 do
    indexes[#indexes + 1] = string.match(found[at], ':(.*)')
  end
  return indexes
end

-- A member counts only in the step that takes it out of `members`, so never twice.
function Join:count_member(index, has_succeeded, result)
  if call('HDEL', self:key('members'), index) == 0 then return end
  if not has_succeeded then self:mark_parked(index, false) end
  if has_succeeded and result then
    local data, hints = fields.split_hints(result)
    call('HSET', self:key('results'), index, data)
    if hints then call('HSET', self:key('results'), 'hints:' .. index, hints) end
  end
  call('HINCRBY', self:key(), has_succeeded and 'succeeded' or 'failed', 1)
  self:close_if_done()
end

function Join:can_succeed()
  local failed, cancelled = self:get('failed', 'cancelled')
  return failed == '0' and not cancelled
end

-- Whether sending a parked member back could still complete the join.
function Join:waits_for_parked()
  return self:can_succeed() and call('HEXISTS', self:key(), 'otherwise') == 0
end

return joins
