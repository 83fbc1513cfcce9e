-- What a message's ending means to a join. A join's keys lie beside its `home`, which is the queue
-- of its first member.
--
--   joins             id -> when it was made, until its callback has ended
--   join:ID           its status, counts and callbacks
--   join:ID:staged    members that are stored, and not yet in their queues
--   join:ID:members   index -> queue and id of each member that has not ended
--   join:ID:results   index -> what that member returned, and hints:INDEX -> its hints
-- uses: messages lifetimes

local JOIN, JOINED = 'wq1.join', 'wq1.joined'
-- A join that ended with no callback is kept this long, so that its handle can tell.
local KEEP_UNANSWERED = 86400000

local function join_key(join, part)
  return key('join:' .. join.id .. (part and ':' .. part or ''), join.home)
end

-- The join that a member's or a callback's field names. Anyone can write a field, so check it.
local function join_in(field)
  local is_json, join = pcall(cjson.decode, field or '')
  local is_valid = field
    and is_json
    and type(join) == 'table'
    and type(join.id) == 'string'
    and type(join.home) == 'table'
    and type(join.home.prefix) == 'string'
  return is_valid and join or nil
end

local function join_field(join, name)
  return call('HGET', join_key(join), name)
end

local function remove_join(join, keep)
  call('UNLINK', join_key(join, 'staged'), join_key(join, 'members'), join_key(join, 'results'))
  if keep then
    within(join.home, expire_at, join_key(join), now + keep)
  else
    call('UNLINK', join_key(join))
  end
  call('ZREM', key('joins', join.home), join.id)
end

local function require_join(join)
  require_keys(join.home, 'joins')
  for _, name in ipairs({ join_key(join), join_key(join, 'members'), join_key(join, 'results') }) do
    require_writable(name, 'hash')
  end
  if call('HLEN', join_key(join, 'members')) > 1 then return end
  for _, name in ipairs({ 'then', 'otherwise' }) do
    local callback = join_field(join, name)
    callback = callback and cmsgpack.unpack(callback)
    if callback then within(callback.queue, require_room, callback.terms) end
  end
end

-- Only the step that counts the last member gets past the first test, and `status` then bars it.
local function close_if_done(join)
  local status, total, succeeded, failed, cancelled =
    unpack(call('HMGET', join_key(join), 'status', 'total', 'succeeded', 'failed', 'cancelled'))
  if status ~= 'open' or succeeded + failed < tonumber(total) then return end
  status = cancelled and 'cancelled' or failed == '0' and 'succeeded' or 'failed'
  local callback = join_field(join, status == 'succeeded' and 'then' or 'otherwise')
  call('HSET', join_key(join), 'status', status)
  call('HDEL', join_key(join), 'then', 'otherwise')
  if not callback then return remove_join(join, KEEP_UNANSWERED) end

  callback = cmsgpack.unpack(callback)
  add_field(
    callback.fields,
    JOINED,
    cjson.encode({
      id = join.id,
      home = join.home,
      status = status,
      total = tonumber(total),
      succeeded = tonumber(succeeded),
      failed = tonumber(failed),
    })
  )
  local id = within(callback.queue, add, callback.fields, callback.terms)
  call('HSET', join_key(join), 'callback', cmsgpack.pack({ queue = callback.queue, id = id }))
end

-- A member counts only in the step that takes it out of `members`, so never twice.
local function count_member(join, index, has_succeeded, result)
  if call('HDEL', join_key(join, 'members'), index) == 0 then return end
  if has_succeeded and result then
    local data, hints = split_hints(result)
    call('HSET', join_key(join, 'results'), index, data)
    if hints then call('HSET', join_key(join, 'results'), 'hints:' .. index, hints) end
  end
  call('HINCRBY', join_key(join), has_succeeded and 'succeeded' or 'failed', 1)
  close_if_done(join)
end

-- Whether sending a parked member back could still complete the join.
local function waits_for_parked(join)
  local failed, cancelled = unpack(call('HMGET', join_key(join), 'failed', 'cancelled'))
  return failed == '0' and not cancelled and call('HEXISTS', join_key(join), 'otherwise') == 0
end

local function end_in_joins(message, ending)
  local join, joined = join_in(message.join), join_in(message.joined)
  if join and not (ending == 'parked' and waits_for_parked(join)) then
    count_member(join, tostring(join.index), ending == 'acked', message.result)
  end
  if joined and ending ~= 'parked' then remove_join(joined) end
end
