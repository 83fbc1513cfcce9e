local queue, args = ...
local joins = require('features.joins.joins')
local watching = require('features.joins.watching')

local call = redis.call

local join = joins.open(queue, args.id)
local status, cancelled = join:get('status', 'cancelled')
queue:allow_when_full()
if status == 'storing' then
  join:remove()
  return { '0', 0 }
end
if not args.cursor then
  if status ~= 'open' or cancelled then return false end
  join:check()
  call('HSET', join:key(), 'cancelled', 1)
  call('HINCRBY', join:key(), 'failed', call('LLEN', join:key('staged')))
  call('UNLINK', join:key('staged'))
end

local from = args.cursor or '0'
local cursor, members = unpack(call('HSCAN', join:key('members'), from, 'COUNT', 100))
local _, has_stopped = watching.check_members(join, members)
join:close_if_done()
return has_stopped and { from, 1 } or { cursor, cursor == '0' and 0 or 1 }
