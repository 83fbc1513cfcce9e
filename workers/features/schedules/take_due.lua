local queue, args = ...
local now = require('broker.lib.clock').now
local timetable = require('features.schedules.timetable')
local whole = require('broker.lib.basics').whole

local call = redis.call

local FIRER_HAS = 1000

local key = queue:key('schedules:firing')
local taken = { now = now, next = timetable.earliest(queue), is_firer = true, records = {} }
if not taken.next then return cmsgpack.pack(taken) end

local firing = timetable.firing(queue)
local since_taken = math.abs(now - (tonumber(firing.taken_at) or 0))
taken.is_firer = (firing.firer or args.worker) == args.worker
local has_work = taken.next <= now or firing.rewinding or timetable.has_stepped_back(firing)
if not has_work or (not taken.is_firer and since_taken < FIRER_HAS) then
  return cmsgpack.pack(taken)
end

timetable.note_clock(queue, firing)
taken.is_firer = true
taken.watched = math.min(tonumber(firing.watched) or now, now - args.watching_for)
taken.behind = math.min(since_taken < args.lapse and tonumber(firing.behind) or now, now)
call('HSET', key, 'firer', args.worker, 'taken_at', whole(now))
call('HSET', key, 'watched', whole(taken.watched), 'behind', whole(taken.behind))

local names = call('ZRANGEBYSCORE', queue:key('schedules:due'), '-inf', now, 'LIMIT', 0, args.most)
if firing.rewinding and #names < args.most then
  local index, room = queue:key('schedules'), args.most - #names
  local page = call('ZRANGEBYLEX', index, firing.rewinding, '+', 'LIMIT', 0, room)
  for _, name in ipairs(page) do
    names[#names + 1] = name
  end
  if #page < room then
    call('HDEL', key, 'rewinding')
  else
    call('HSET', key, 'rewinding', '(' .. page[#page])
  end
end

local records = require('features.schedules.records')
for at, name in ipairs(names) do
  taken.records[at] = records.read(queue, name)
end
return cmsgpack.pack(taken)
