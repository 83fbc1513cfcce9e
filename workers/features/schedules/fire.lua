local queue, args = ...
local basics = require('broker.lib.basics')
local now = require('broker.lib.clock').now
local records = require('features.schedules.records')
local size_of = require('broker.lib.fields').size
local timetable = require('features.schedules.timetable')

local call, whole = redis.call, basics.whole

local due_key, firing = queue:key('schedules:due'), queue:key('schedules:firing')
local bytes, troubles = 0, {}

local function advance(record, step)
  if step.rewinds then records.rewind(record) end
  if step.enqueues then
    local list, terms = records.message_of(record, step.id)
    bytes = bytes + size_of(list)
    records.enqueue(queue, record, step.due, list, terms)
  end
  if step.through then call('HSET', record.key, 'tick', whole(step.through)) end
end

-- Its tick stays due, and is tried again later.
local function put_off(record, step, problem)
  call('ZADD', due_key, whole(step.retry_at), record.name)
  if record.problem == problem or record.is_foreign then return end
  records.set_problem(queue, record, problem)
  troubles[#troubles + 1] = { record.name, problem }
end

local function carry_out(step)
  local record = records.read(queue, step.name)
  if not record.is_stored then return records.unlist(queue, step.name) end
  if record.is_paused then return call('ZREM', due_key, step.name) end
  if (record.rule or '') ~= step.rule or records.done_until(record) ~= step.done_until then
    return
  end
  if step.problem then return put_off(record, step, step.problem) end
  local refusal = basics.refusal_of(advance, record, step)
  if refusal then return put_off(record, step, 'its message cannot be enqueued: ' .. refusal) end
  call('ZADD', due_key, whole(step.next), step.name)
  records.set_problem(queue, record, false)
end

-- The first write, so that a full server refuses the whole call.
call('HSET', firing, 'taken_at', whole(now))
for _, step in ipairs(args.steps) do
  carry_out(step)
  if bytes > basics.MAX_BYTES or require('broker.lib.messages').has_read_enough() then break end
end

local next_due = call('HEXISTS', firing, 'rewinding') == 1 and now or timetable.earliest(queue)
if not next_due or next_due > now then call('HDEL', firing, 'behind') end
return { now, next_due or false, troubles }
