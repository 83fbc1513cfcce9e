-- The record of the job `id`, which is kept beside the pending queue.
-- uses: messages

local QUEUES = {pending = queue, processing = args.processing}
local IS_FINAL = {succeeded = true, failed = true, cancelled = true}
local id = args.id
local record = key_for('job', id)
local job = as_map(call('HGETALL', record))

-- `false` deletes a field.
local function update(changes)
  for name, value in pairs(changes) do
    if value then call('HSET', record, name, value) else call('HDEL', record, name) end
    job[name] = value or nil
  end
end

local function index_of(status)
  return key('jobs:' .. status)
end

-- An index of ended jobs is scored by when they expire, and goes with the last of them.
local function index_until(expiry)
  local index = index_of(job.status)
  call('ZADD', index, expiry, id)
  local expired = math.min(call('ZCOUNT', index, '-inf', '(' .. now), MAX_ENTRIES)
  if expired > 0 then call('ZREMRANGEBYRANK', index, 0, expired - 1) end
  local last = call('ZRANGE', index, -1, -1, 'WITHSCORES')[2]
  if last == 'inf' then call('PERSIST', index) else call('PEXPIREAT', index, last) end
end

local function set_status(status)
  if job.status then call('ZREM', index_of(job.status), id) end
  update({status = status, updated_at = now})
  if IS_FINAL[status] then return index_until('inf') end
  call('ZADD', index_of(status), clock[1] * 1000000 + clock[2], id)
end

-- `stop` says that the work may still be running, so the backend must be told to end it.
local function finish(status, error, stop)
  set_status(status)
  update({finished_at = now, error = error or false, stop = stop and 1 or false})
end

local function start_expiry()
  call('PEXPIREAT', record, now + job.keep)
  index_until(now + job.keep)
end

local function fail_if_overdue()
  if IS_FINAL[job.status] or not job.deadline or now < tonumber(job.deadline) then return end
  local cause = job.error and '; the last error was ' .. job.error or ''
  finish('failed', 'it ran past its max_duration' .. cause, true)
end

-- Between the move and the first check the message is unknown, and counts as being there.
local function has_message()
  return not job.message or is_alive(job.message, QUEUES[job.queue])
end

local function reply()
  return {now, call('HGETALL', record)}
end
