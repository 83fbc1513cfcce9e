-- A job's record, which is kept beside its manager's pending queue.

local basics = require('broker.lib.basics')
local clock = require('broker.lib.clock')
local lifetimes = require('broker.lib.lifetimes')
local presence = require('broker.lib.presence')
local queues = require('broker.lib.queues')

local call, now = redis.call, clock.now

local records = {}
local Job = {}

-- If the queue is one of a manager's two, both of them and its own role. wire.py names them alike.
local function manager_of(queue)
  local tag, role = string.match(queue.stream or '', '^({[^{}]+}):(%l+)$')
  local function other(stream)
    local prefix = tag and stream .. '::wq1:' or '{' .. stream .. '}:wq1:'
    return queue:other({ stream = stream, prefix = prefix })
  end
  local streams = tag and { pending = tag .. ':pending', processing = tag .. ':processing' }
    or { pending = 'jobs-pending/v2', processing = 'jobs-queue/v1' }
  role = role or queue.stream == streams.pending and 'pending' or 'processing'
  if queue.stream ~= streams[role] then return end
  return { pending = other(streams.pending), processing = other(streams.processing) }, role
end

-- The record's fields, with the methods below. It has no `status` if there is no record.
function records.load(queue, id)
  local manager = manager_of(queue)
  local record = manager.pending:key_for('job', id)
  lifetimes.delete_if_lapsed(manager.pending, record)
  local job = basics.as_map(call('HGETALL', record))
  job.id, job.record, job.queues = id, record, manager
  return setmetatable(job, { __index = Job })
end

-- The recorded job that a message of this queue carries. `JobEntry.read` finds its id the same way.
function records.carried_by(queue, id, map)
  local manager, role = manager_of(queue)
  if not manager then return end
  -- Lua's numbers would round a long id, so a whole one is put in quotes before it is read.
  local quoted = string.gsub(map.data or '', '("id"%s*:%s*)(%-?%d+)(%s*[,}])', '%1"%2"%3')
  local is_json, spec = pcall(cjson.decode, quoted)
  local own = is_json and type(spec) == 'table' and type(spec.id) == 'string' and spec.id
  local job_id = map['wq1.job']
    or own ~= '' and own
    or role == 'pending' and id
    or role .. '-' .. id
  -- Fails on Cluster for a plain queue that merely has the key of a manager's.
  if redis.pcall('EXISTS', manager.pending:key_for('job', job_id)) ~= 1 then return end
  local job = records.load(queue, job_id)
  if job.queue == role and (job.message or id) == id then return job end
end

function Job:is_final()
  return self.status == 'succeeded' or self.status == 'failed' or self.status == 'cancelled'
end

function Job:index(status)
  return self.queues.pending:key('jobs:' .. status)
end

-- `false` deletes a field.
function Job:update(changes)
  for name, value in pairs(changes) do
    if value and value ~= self[name] then
      call('HSET', self.record, name, type(value) == 'number' and basics.whole(value) or value)
    elseif not value and self[name] then
      call('HDEL', self.record, name)
    end
    self[name] = value or nil
  end
end

-- An index of ended jobs is scored by when they expire, and goes with the last of them.
function Job:index_until(expiry)
  local index = self:index(self.status)
  call('ZADD', index, expiry, self.id)
  local expired = math.min(call('ZCOUNT', index, '-inf', '(' .. now), basics.MAX_ENTRIES)
  if expired > 0 then call('ZREMRANGEBYRANK', index, 0, expired - 1) end
  local last = call('ZRANGE', index, -1, -1, 'WITHSCORES')[2]
  if last == 'inf' then return lifetimes.persist(self.queues.pending, index) end
  lifetimes.expire_at(self.queues.pending, index, last)
end

function Job:set_status(status)
  queues.check_key(self:index(status), 'zset')
  if self.status then call('ZREM', self:index(self.status), self.id) end
  self:update({ status = status, updated_at = now })
  if self:is_final() then return self:index_until('inf') end
  call('ZADD', self:index(status), clock.micros, self.id)
end

-- `stop` says that the work may still be running, so the backend must be told to end it.
function Job:finish(status, error, stop)
  self:set_status(status)
  self:update({ finished_at = now, error = error or false, stop = stop and 1 or false })
end

function Job:start_expiry()
  lifetimes.expire_at(self.queues.pending, self.record, now + self.keep)
  self:index_until(now + self.keep)
end

function Job:stop_expiry()
  lifetimes.persist(self.queues.pending, self.record)
  self:index_until('inf')
end

function Job:fail_if_overdue()
  if self:is_final() or not self.deadline or now < tonumber(self.deadline) then return end
  local cause = self.error and '; the last error was ' .. self.error or ''
  self:finish('failed', 'it ran past its max_duration' .. cause, true)
end

-- Between the move and the first check the message is unknown, and counts as being there.
function Job:has_message()
  return not self.message or presence.is_alive(self.queues[self.queue], self.message)
end

function Job:reply()
  return { now, call('HGETALL', self.record) }
end

-- Its message will not run, and without this the job would stay unfinished for ever.
function Job:lose_message(parked_for)
  if not self:is_final() then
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

return records
