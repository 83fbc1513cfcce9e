-- Where the limits of tasks take part. A poll's terms may have `task_limits`, a list for each task.
--
--   figures:limits   JSON: those of the workers that booted last. Only operators read it.

local call = redis.call

local hooks = {}

local PUBLISHED_FOR = 30 * 86400000

local function accounts()
  return require('features.task_limits.accounts')
end

local function holding()
  return require('features.task_limits.holding')
end

local function waiting()
  return require('features.task_limits.waiting')
end

function hooks.declared(queue, terms, is_boot)
  local key, refusal_of = queue:key('figures:limits'), require('broker.lib.basics').refusal_of
  if terms.task_limits then
    local lifetimes = require('broker.lib.lifetimes')
    refusal_of(lifetimes.set, queue, key, cjson.encode(terms.task_limits), PUBLISHED_FOR)
  elseif is_boot then
    redis.pcall('DEL', key)
  end
end

function hooks.polling(poll)
  if poll.terms.task_limits then poll.screens_all = true end
end

function hooks.before_new(poll)
  local queue = poll.queue
  require('features.partitions.signs').survey(queue)
  poll.minds_held = (poll.terms.task_limits or queue:uses('blocked')) and queue:uses('held')
  if poll.minds_held then waiting().let_due_through(poll) end
end

function hooks.diverts(poll, entry, list)
  return poll.terms.task_limits and holding().diverts(poll, entry, list)
end

function hooks.holds_head(poll, head, list)
  return poll.terms.task_limits and holding().holds_head(poll, head, list)
end

function hooks.holds_back(poll, entry, list, count)
  return poll.terms.task_limits and holding().holds_back(poll, entry, list, count)
end

function hooks.starting(poll, entry, list)
  local limits = poll.terms.task_limits and holding().limits_of(poll, list)
  if limits then accounts().take(poll, limits, entry) end
end

function hooks.polled(poll)
  local may_be_held = poll.terms.task_limits or poll.minds_held
  if poll.has_looked and poll.room_for_new > 0 and may_be_held and poll.queue:uses('held') then
    poll:again_by(require('broker.lib.waking').earliest(poll.queue, 'held'))
  end
end

function hooks.sign()
  return 'task_places', 'held'
end

function hooks.check_ending(queue)
  queue:check_if_used('hash', 'task_places')
end

function hooks.removing(queue, entries)
  if queue:uses('task_places') then waiting().wake(queue, accounts().release(queue, entries)) end
end

hooks.suspended = hooks.removing

function hooks.given_back(queue, lease)
  for _, key in ipairs(lease.counted_at and lease.rated_by or {}) do
    require('features.limits.rate').uncount(accounts().starts_of(queue, key), lease.counted_at)
    waiting().wake(queue, { key })
  end
end

-- Free the places of entries that a plain consumer has finished, or someone has deleted.
function hooks.tidy(queue)
  queue:survey('task_places', 'held')
  if queue:uses('held') and not queue:uses('backlog:partitions') then waiting().clear(queue) end
  if not queue:uses('task_places') then return end
  local leases = require('broker.lib.leases')
  for _, entry in ipairs(require('broker.recover.tidying').sample(queue, 'task_places')) do
    if string.find(entry, '^%d') then
      local row = leases.at(queue, entry)
      if not row or leases.is_holding(row[2]) then hooks.removing(queue, { entry }) end
    end
  end
end

function hooks.count(queue, stats)
  local keys = queue:uses('backlog:partitions') and call('ZRANGE', queue:key('held'), 0, 9) or {}
  stats.held_by = keys[1] and keys
end

return hooks
