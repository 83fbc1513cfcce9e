-- The heads of lanes, and their way into the stream. This is the hot path of an ordered
-- queue, so what can be is read and written for a whole round at once.

local ID = require('broker.lib.fields').ID
local backlog = require('features.partitions.backlog')
local bulk = require('broker.lib.bulk')
local expiry = require('broker.lib.expiry')
local hooks = require('broker.lib.hooks')
local leases = require('broker.lib.leases')
local limits = require('features.partitions.limits')
local places = require('features.partitions.places')

local call = redis.call

local heads = {}

local function oldest_item(queue, lane, first)
  local oldest, id, arrival = first, backlog.parts_of(first)
  local other = id and first
  while other do
    other = backlog.first_item(queue, lane, backlog.rank_in(other) + 1)
    local _, others_arrival = backlog.parts_of(other or oldest)
    if others_arrival < arrival then
      oldest, arrival = other, others_arrival
    end
  end
  return oldest
end

-- A head has its `lane` and that one's `order`, its `partition` and that one's `limits`, and any
-- first `item` with its parts.
local function head_of(poll, lane, partition, is_ranked)
  local order, own = backlog.order_of(poll.queue, lane), limits.of(poll, partition)
  -- A key that was overwritten counts as empty, so that it stops no other lane.
  local item = redis.pcall('ZRANGE', order, '0', '0')[1]
  -- An ordered partition goes by arrival alone, so its head may be at any priority.
  if item and is_ranked and own.ordered then item = oldest_item(poll.queue, lane, item) end
  local id, arrival = backlog.parts_of(item or '')
  return {
    lane = lane,
    partition = partition,
    order = order,
    limits = own,
    item = item,
    id = id,
    arrival = arrival,
    taken = false,
    entry = false,
  }
end

-- After a turn that admitted nothing, and may have changed anything in the lane.
local function give_next_turn(queue, lane)
  local first = backlog.first_item(queue, lane)
  if not first then return call('ZREM', queue:key('turns'), lane) end
  backlog.give_turn(queue, lane, backlog.rank_in(first))
end

local function resume_retry(poll, head)
  local queue, _, entry = poll.queue, backlog.parts_of(head.item)
  backlog.remove_item(queue, head.lane, head.item)
  local count = leases.counts(queue, leases.WAITING, { entry })[1]
  if count then poll:take_retry(entry, count) end
  poll:spend_step()
  give_next_turn(queue, head.lane)
end

local function drop(poll, head, packed)
  if packed then
    poll:expire(backlog.message(head.id, packed))
  else
    poll:spend_step()
    backlog.remove_stored(poll.queue, { head.id })
    backlog.remove_item(poll.queue, head.lane, head.item)
  end
  give_next_turn(poll.queue, head.lane)
end

-- Move a head into the stream and claim it.
local function admit(poll, head, list, is_ranked)
  head.entry = call('XADD', poll.queue.stream, '*', unpack(list))
  if head.limits.rate then limits.count_start(poll, head.partition) end
  poll:add_claim(head.entry, list, 1, nil, head.arrival)
  if is_ranked then
    call('ZREM', head.order, head.item)
  else
    call('ZREMRANGEBYRANK', head.order, '0', '0') -- quicker than by name
  end
end

-- Admit the head if it may start. Returns a function if something must be done that needs to see
-- the round's writes. A feature that `holds_head` returns such a one, or true if it has blocked it.
local function serve(poll, head, packed, rank, is_ranked)
  local queue, item, lane = poll.queue, head.item, head.lane
  if not item or (is_ranked or rank < backlog.DEFAULT_RANK) and backlog.rank_in(item) > rank then
    poll:spend_step() -- it ranked by a message that is gone, or is not its head
    if item then backlog.give_turn(queue, lane, backlog.rank_in(item)) end
    return
  end
  local list = packed and { ID, head.id, cmsgpack.unpack(packed) }
  if head.id and (not list or expiry.has_expired(queue, list)) then return drop end
  local until_when = (head.taken or head.limits.rate)
    and limits.held_until(poll, head.partition, head.taken)
  if until_when then
    poll:spend_step()
    return backlog.block(queue, lane, until_when)
  end
  local held = poll.screens_all and hooks.first('holds_head', poll, head, head.id and list)
  if held then return held ~= true and held end
  if not head.id then return resume_retry end
  admit(poll, head, list, is_ranked)
end

-- Those of the first so many lanes that are all different, since places are read once for a round.
local function partitions_of(lanes)
  local partitions, is_listed = {}, {}
  for at, lane in ipairs(lanes) do
    local partition = backlog.partition_of(lane)
    if is_listed[partition] then break end
    partitions[at], is_listed[partition] = partition, partition ~= ''
  end
  return partitions
end

-- Serve these turns, and list the heads that are `admitted`. Returns how many it `served`, and
-- perhaps a function to call `afterwards`, which ends the round.
function heads.serve(poll, lanes, rank, admitted)
  local queue, partitions, found, ids = poll.queue, partitions_of(lanes), {}, {}
  local is_ranked = queue:uses('backlog:ranked')
  local has_places = poll.terms.partition_limits and poll.terms.partition_limits.places
  local taken = has_places and places.taken(queue, partitions) or {}
  for at, partition in ipairs(partitions) do
    found[at] = head_of(poll, lanes[at], partition, is_ranked)
    found[at].taken, ids[at] = taken[at] or false, found[at].id or ''
  end
  local read = bulk.reader(queue:key('backlog:fields'), ids)
  for at, head in ipairs(found) do
    if poll:room_left() <= 0 then return { served = at - 1 } end
    local packed = read(at)
    local later = serve(poll, head, packed, rank, is_ranked)
    if head.entry then admitted[#admitted + 1] = head end
    if later then
      backlog.give_turn(queue, head.lane, rank) -- in case that is refused
      local function afterwards()
        later(poll, head, packed)
      end
      return { served = at, afterwards = afterwards }
    end
  end
  return { served = #found }
end

-- Record where they are, take their places, and give a turn to each partition that may go on.
function heads.store(queue, admitted)
  if #admitted == 0 then return end
  local ids, orders, moved = {}, {}, {}
  for at, head in ipairs(admitted) do
    ids[at], orders[at], moved[2 * at - 1], moved[2 * at] = head.id, head.order, head.id, head.entry
  end
  backlog.remove_stored(queue, ids)
  bulk.write_all('HSET', queue:key('moved'), moved)
  local all_have_more = call('EXISTS', unpack(orders)) == #orders
  for _, head in ipairs(admitted) do
    local lane, own = head.lane, head.limits
    local has_more = all_have_more or call('EXISTS', head.order) == 1
    if own.places then places.take(queue, own, head.partition, head.entry, head.taken, has_more) end
    if not has_more then
      bulk.write('ZREM', queue:key('backlog:partitions'), lane)
    elseif not own.ordered then
      local first = queue:uses('backlog:ranked') and backlog.first_item(queue, lane)
      backlog.give_turn(queue, lane, first and backlog.rank_in(first) or backlog.DEFAULT_RANK)
    end
  end
end

return heads
