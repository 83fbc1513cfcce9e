local queue, args = ...
local joins = require('features.joins.joins')
local leases = require('broker.lib.leases')
local presence = require('broker.lib.presence')
local watching = require('features.joins.watching')

local call = redis.call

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

local function sample_of(join, callback)
  if args.sample == 0 then return {} end
  local rows = { callback and awaited(join, callback) or nil }
  local members = call('HRANDFIELD', join:key('members'), args.sample, 'WITHVALUES')
  for at = 2, #members, 2 do
    rows[#rows + 1] = awaited(join, members[at])
  end
  return rows
end

local rows = {}
for at, id in ipairs(args.ids) do
  local join = joins.open(queue, id)
  local status, total, succeeded, failed, callback =
    join:get('status', 'total', 'succeeded', 'failed', 'callback')
  local made_at = call('ZSCORE', queue:key('joins'), id)
  rows[at] = status and { status, total, succeeded, failed, made_at, sample_of(join, callback) }
end
return rows
