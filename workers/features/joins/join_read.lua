local queue, args = ...
local joins = require('features.joins.joins')
local leases = require('broker.lib.leases')
local presence = require('broker.lib.presence')
local watching = require('features.joins.watching')

local call = redis.call

-- More than a join's hash has beside its marks.
local OTHER_FIELDS = 10

local function awaited(join, packed)
  local its_queue, id = watching.unpack(join, packed)
  local message, state = presence.locate(its_queue, id), 'waiting'
  if not message then
    state = presence.is_parked(its_queue, id) and 'parked' or 'gone'
  elseif leases.is_leased(its_queue, message) then
    state = 'running'
  elseif message.place == 'delayed' then
    state = 'delayed'
  end
  return { its_queue.stream, id, state }
end

-- The parked ones come first, and the rest are the same from one reading to the next.
local function sample_of(join, callback)
  if args.sample == 0 then return {} end
  local rows, is_listed = { callback and awaited(join, callback) or nil }, {}
  for _, index in ipairs(join:marked(args.sample + OTHER_FIELDS)) do
    if #rows == args.sample then return rows end
    local packed = call('HGET', join:key('members'), index)
    local row = packed and awaited(join, packed)
    if row and row[3] == 'parked' then
      rows[#rows + 1], is_listed[index] = row, true
    else
      join:mark_parked(index, false)
    end
  end
  local members = call('HSCAN', join:key('members'), 0, 'COUNT', args.sample)[2]
  for at = 1, #members, 2 do
    if #rows == args.sample then break end
    if not is_listed[members[at]] then rows[#rows + 1] = awaited(join, members[at + 1]) end
  end
  return rows
end

local rows = {}
for at, id in ipairs(args.ids) do
  local join = joins.open(queue, id)
  local status, total, succeeded, failed, callback, cancelled =
    join:get('status', 'total', 'succeeded', 'failed', 'callback', 'cancelled')
  local made_at = call('ZSCORE', queue:key('joins'), id)
  rows[at] = status
    and { status, total, succeeded, failed, made_at, cancelled, sample_of(join, callback) }
end
return rows
