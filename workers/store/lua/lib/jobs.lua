-- A job's record, which is kept beside its manager's pending queue.
-- On a manager's queues every script gets `args.jobs`: both queues, and which `role` this one has.
-- uses: presence lifetimes

local JOB = 'wq1.job'
local IS_FINAL = { succeeded = true, failed = true, cancelled = true }
local Job = {}

local function job_index(status)
  return key('jobs:' .. status, args.jobs.pending)
end

-- The record's fields, with the methods below. It has no `status` if there is no record.
local function load_job(id)
  local record = key_for('job', id, args.jobs.pending)
  within(args.jobs.pending, delete_if_lapsed, record)
  local job = as_map(call('HGETALL', record))
  job.id, job.record = id, record
  return setmetatable(job, { __index = Job })
end

-- `false` deletes a field.
function Job:update(changes)
  for name, value in pairs(changes) do
    if value and value ~= self[name] then
      call('HSET', self.record, name, type(value) == 'number' and whole(value) or value)
    elseif not value and self[name] then
      call('HDEL', self.record, name)
    end
    self[name] = value or nil
  end
end

-- An index of ended jobs is scored by when they expire, and goes with the last of them.
function Job:index_until(expiry)
  local index = job_index(self.status)
  call('ZADD', index, expiry, self.id)
  local expired = math.min(call('ZCOUNT', index, '-inf', '(' .. now), MAX_ENTRIES)
  if expired > 0 then call('ZREMRANGEBYRANK', index, 0, expired - 1) end
  local last = call('ZRANGE', index, -1, -1, 'WITHSCORES')[2]
  if last == 'inf' then
    within(args.jobs.pending, persist, index)
  else
    within(args.jobs.pending, expire_at, index, last)
  end
end

function Job:set_status(status)
  require_writable(job_index(status), 'zset')
  if self.status then call('ZREM', job_index(self.status), self.id) end
  self:update({ status = status, updated_at = now })
  if IS_FINAL[status] then return self:index_until('inf') end
  call('ZADD', job_index(status), micros, self.id)
end

-- `stop` says that the work may still be running, so the backend must be told to end it.
function Job:finish(status, error, stop)
  self:set_status(status)
  self:update({ finished_at = now, error = error or false, stop = stop and 1 or false })
end

function Job:start_expiry()
  within(args.jobs.pending, expire_at, self.record, now + self.keep)
  self:index_until(now + self.keep)
end

function Job:fail_if_overdue()
  if IS_FINAL[self.status] or not self.deadline or now < tonumber(self.deadline) then return end
  local cause = self.error and '; the last error was ' .. self.error or ''
  self:finish('failed', 'it ran past its max_duration' .. cause, true)
end

-- Between the move and the first check the message is unknown, and counts as being there.
function Job:has_message()
  return not self.message or within(args.jobs[self.queue], is_alive, self.message)
end

function Job:reply()
  return { now, call('HGETALL', self.record) }
end

-- Its message will not run, and without this the job would stay unfinished for ever.
function Job:lose_message(parked_for)
  if not IS_FINAL[self.status] then
    self:finish(parked_for and 'failed' or 'cancelled', parked_for and 'parked: ' .. parked_for)
    self:update({ parked = parked_for and 1 or false })
  end
  if not parked_for then self:start_expiry() end
end

-- Its message is back from the dead letters.
function Job:reopen()
  if not self.parked then return end
  self:set_status(self.queue)
  self:update({ parked = false, finished_at = false, error = false })
end

-- The recorded job that a message of this queue carries. `JobEntry.read` finds its id the same way.
local function job_carried_by(id, map)
  if not args.jobs then return end
  -- Lua's numbers would round a long id, so a whole one is put in quotes before it is read.
  local quoted = string.gsub(map.data or '', '("id"%s*:%s*)(%-?%d+)(%s*[,}])', '%1"%2"%3')
  local role, is_json, spec = args.jobs.role, pcall(cjson.decode, quoted)
  local own = is_json and type(spec) == 'table' and type(spec.id) == 'string' and spec.id
  local job_id = map[JOB] or own ~= '' and own or role == 'pending' and id or role .. '-' .. id
  -- Fails on Cluster for a plain queue that merely has the key of a manager's.
  if redis.pcall('EXISTS', key_for('job', job_id, args.jobs.pending)) ~= 1 then return end
  local job = load_job(job_id)
  if job.queue == role and (job.message or id) == id then return job end
end
