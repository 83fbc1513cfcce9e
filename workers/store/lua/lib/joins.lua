-- Storing, starting, cancelling and watching over joins. lib/join_members.lua lists their keys.
-- uses: adding

-- A producer that stops storing a join leaves nothing after this long.
local KEEP_WHILE_STORING = 300000

local function require_room_for(messages)
  for _, each in ipairs(messages) do
    within(each.queue, require_room, each.terms)
  end
end

local function require_new_join(join)
  require_keys(join.home, 'joins')
  require_room_for(join.members)
  require_room_for({ join['then'], join.otherwise })
end

local function packed(message)
  return cmsgpack.pack({
    queue = message.queue,
    terms = message.terms,
    fields = sent_fields(message),
  })
end

-- Put some or `all` of the stored members into their queues. Returns whether any are left.
local function start_members(join, all)
  local staged, bytes = join_key(join, 'staged'), 0
  if join_field(join, 'status') ~= 'open' then return false end
  for _ = 1, all and join.total or MAX_ENTRIES do
    local next_member = call('LINDEX', staged, 0)
    if not next_member then break end
    local member = cmsgpack.unpack(next_member)
    within(member.queue, require_room, member.terms)
    local index = join_field(join, 'total') - call('LLEN', staged)
    add_field(member.fields, JOIN, cjson.encode({ id = join.id, home = join.home, index = index }))
    local id = within(member.queue, add, member.fields, member.terms)
    call('HSET', join_key(join, 'members'), index, cmsgpack.pack({ queue = member.queue, id = id }))
    call('LPOP', staged)
    bytes = bytes + #next_member
    if bytes > MAX_BYTES and not all then break end
  end
  return call('EXISTS', staged) == 1
end

-- Store the join's `members` from number `first` on. The last of them opens it.
local function store_join(join)
  local record, staged = join_key(join), join_key(join, 'staged')
  if join.first == 0 then
    call('HSET', record, 'status', 'storing', 'total', join.total, 'succeeded', 0, 'failed', 0)
    call('HSET', record, 'then', packed(join['then']))
    if join.otherwise then call('HSET', record, 'otherwise', packed(join.otherwise)) end
    call('ZADD', key('joins', join.home), now, join.id)
  elseif join_field(join, 'status') ~= 'storing' or call('LLEN', staged) ~= join.first then
    return false
  end
  for _, member in ipairs(join.members) do
    call('RPUSH', staged, packed(member))
  end
  local is_whole = join.first + #join.members == join.total
  for _, name in ipairs({ record, staged }) do
    if is_whole then
      call('PERSIST', name)
    else
      call('PEXPIRE', name, KEEP_WHILE_STORING)
    end
  end
  if is_whole then
    call('HSET', record, 'status', 'open')
    close_if_done(join)
  end
  return true
end

-- 'dead', 'alive', or nothing if the message is gone.
local function whereabouts(id)
  return is_parked(id) and 'dead' or is_alive(id) and 'alive'
end

local function cancel_member(id)
  local entry = entry_of(id)
  local message = not (entry and is_cancelled(entry)) and find_message(id)
  if message then cancel_message(message, true) end
end

-- Count those of these members that ended without telling the join, and cancel the rest if it is.
-- Returns whether any had ended, and whether it stopped early.
local function check_members(join, members)
  local is_cancelled_join, has_found = join_field(join, 'cancelled'), false
  for at = 1, #members, 2 do
    local member = cmsgpack.unpack(members[at + 1])
    if is_cancelled_join and has_read_enough() then return true, true end
    if is_cancelled_join then within(member.queue, cancel_member, member.id) end
    local found = within(member.queue, whereabouts, member.id)
    if not found or (found == 'dead' and not waits_for_parked(join)) then
      require_join(join) -- each time, since any of them may be the last
      count_member(join, members[at], false)
      has_found = true
    end
  end
  return has_found
end

-- Returns whether there may be more to do: members to start, or others that have vanished.
local function check_join(join, sample)
  local status, callback = unpack(call('HMGET', join_key(join), 'status', 'callback'))
  callback = callback and cmsgpack.unpack(callback)
  if not status or (callback and not within(callback.queue, whereabouts, callback.id)) then
    remove_join(join)
  elseif status == 'open' then
    local has_found =
      check_members(join, call('HRANDFIELD', join_key(join, 'members'), sample, 'WITHVALUES'))
    return start_members(join) or has_found -- its producer may have died while starting them
  end
end

-- Look at a few joins. Returns whether to do so again at once.
local function sweep_joins()
  local ids = is_in_use('joins') and call('ZRANDMEMBER', key('joins'), 20) or {}
  for _, id in ipairs(ids) do
    local _, has_more =
      refusal_of(check_join, { id = id, home = queue }, math.ceil(MAX_ENTRIES / #ids))
    if has_more then return true end
  end
end
