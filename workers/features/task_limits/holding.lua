-- Holds back a message whose task is at a limit, wherever a poll comes to it. It then waits in a
-- side lane of its task's name, unless it is the head of an ordered partition.

local accounts = require('features.task_limits.accounts')
local backlog = require('features.partitions.backlog')
local basics = require('broker.lib.basics')
local fields = require('broker.lib.fields')
local now = require('broker.lib.clock').now
local places = require('features.partitions.places')
local signs = require('features.partitions.signs')
local waiting = require('features.task_limits.waiting')

local holding = {}

-- A message's limits, if it has any, and its task.
function holding.limits_of(poll, list)
  local task = fields.task_in(fields.get(list, 'data'))
  return poll.terms.task_limits[task or false], task
end

local function limits_of_lane(poll, side)
  for task, limits in pairs(poll.terms.task_limits) do
    if basics.escaped(task) == side then return limits end
  end
end

local function side_lane(list, task)
  return backlog.lane_named(fields.get(list, backlog.PARTITION), task)
end

local function in_own_lane(list, task)
  local moved = fields.without(list, backlog.LANE)
  fields.add(moved, backlog.LANE, task)
  return moved
end

-- A new entry. It does not pass those of its task that wait.
function holding.diverts(poll, entry, list)
  local limits, task = holding.limits_of(poll, list)
  if not limits then return false end
  local any_wait = not signs.is_known_empty(poll.queue)
    and backlog.first_item(poll.queue, side_lane(list, task))
  if not (accounts.first_full(poll, limits) or any_wait) then return false end
  -- Whether a partition lets it step aside is seen when it is the head.
  local stored = fields.get(list, backlog.PARTITION) and list or in_own_lane(list, task)
  return require('features.partitions.admission').divert(poll, entry, stored)
end

local function step_aside(poll, head, packed)
  local queue, message = poll.queue, backlog.message(head.id, packed)
  local task = fields.task_in(message.map.data)
  backlog.check(queue, side_lane(message.fields, task))
  poll:spend_step(message.fields)
  poll:spend_step()
  backlog.remove(queue, head.id, message.map)
  backlog.put(queue, head.id, in_own_lane(message.fields, task), tonumber(head.arrival))
end

-- A retry comes with no fields.
function holding.holds_head(poll, head, list)
  local _, side = backlog.partition_of(head.lane)
  local limits, task
  if list then
    limits, task = holding.limits_of(poll, list)
  else
    limits = side and limits_of_lane(poll, side)
  end
  if not limits then return false end
  local full, until_when = accounts.first_full(poll, limits)
  if not (side or head.limits.ordered) then
    return (full or backlog.first_item(poll.queue, side_lane(list, task))) and step_aside
  end
  if not full then return false end
  poll:spend_step()
  local expires_at = list and tonumber(fields.get(list, fields.EXPIRES) or '')
  waiting.add(poll.queue, head.lane, full.key, until_when, expires_at)
  return true
end

-- An entry that has run before. It waits at the head of its task's lane.
function holding.holds_back(poll, entry, list, count)
  local queue, limits, task = poll.queue, holding.limits_of(poll, list)
  if not limits then return false end
  local lane, item = backlog.lane_named('', task), backlog.item_of_retry(entry)
  local full, until_when = accounts.first_full(poll, limits)
  backlog.check(queue, lane)
  if not full then
    backlog.remove_item(queue, lane, item)
    return false
  end
  waiting.check(queue, full.key)
  queue:check('zset', 'retries')
  queue:check('hash', 'notes')
  poll:spend_step(list)
  require('features.partitions.limits').hold_back(queue, entry, count, now + places.RECHECK)
  backlog.add_item(queue, lane, item)
  waiting.add(queue, lane, full.key, until_when)
  return true
end

return holding
