-- Where partitions take part. A message's terms name its partition as `backlog`, and any side
-- `lane`. A poll's terms may have `partition_limits`.

local PARTITION, PRIORITY, LANE = 'wq1.partition', 'wq1.priority', 'wq1.lane'

local signs = require('features.partitions.signs')

local call = redis.call

local hooks = {}

local function backlog()
  return require('features.partitions.backlog')
end

local function places()
  return require('features.partitions.places')
end

local function direct()
  return require('features.partitions.direct')
end

local function belongs_in_backlog(list)
  local get = require('broker.lib.fields').get
  return #list > 2 and (get(list, PARTITION) or get(list, PRIORITY) or get(list, LANE))
end

function hooks.check_storing(queue, terms)
  if terms.backlog then backlog().check(queue, backlog().lane_named(terms.backlog, terms.lane)) end
end

-- With no id of its own, a message goes by its entry's.
function hooks.storing(queue, new)
  local terms = new.terms
  if not terms.backlog or new.due or terms.debounce or terms.revived or terms.keeps_id then
    return
  end
  local lane = backlog().lane_named(terms.backlog, terms.lane)
  if direct().may_enter(queue, lane, new.fields) then
    new.id, new.enters_for = nil, lane
  end
end

function hooks.stored(queue, new)
  if new.enters_for then direct().entered(queue, new.id, new.enters_for) end
end

function hooks.keep_ready(queue, id, list, arrival)
  return belongs_in_backlog(list) and backlog().add(queue, id, list, arrival)
end

function hooks.find(queue, id)
  local packed = call('HGET', queue:key('backlog:fields'), id)
  return packed and backlog().message(id, packed)
end

function hooks.holds(queue, id)
  return call('HEXISTS', queue:key('backlog:fields'), id) == 1 and 'backlog'
end

function hooks.holds_back(poll, entry, list, count)
  return poll.terms.partition_limits
    and not require('features.partitions.limits').may_restart(poll, entry, list, count)
end

-- It has gone straight in, or another language has given it a partition.
function hooks.diverts(poll, entry, list)
  return belongs_in_backlog(list)
    and not direct().admits(poll, entry)
    and require('features.partitions.admission').divert(poll, entry, list)
end

hooks.has_ready = signs.has_turns

function hooks.before_new(poll)
  signs.survey(poll.queue)
  if poll.queue:uses('blocked') then backlog().unblock_due(poll.queue) end
  if poll.queue:uses('skipped') then require('features.partitions.admission').rewind(poll.queue) end
  if not signs.is_known_empty(poll.queue) then direct().recall_if_overtaken(poll.queue) end
end

function hooks.take_ready(poll, limit)
  if hooks.has_ready(poll.queue) then require('features.partitions.admission').take(poll, limit) end
end

function hooks.polled(poll)
  local queue = poll.queue
  if not poll.has_looked then return end
  if queue:uses('blocked') then
    poll:again_by(require('broker.lib.waking').earliest(queue, 'blocked'))
  end
  if queue:uses('backlog:lanes') and not queue:uses('backlog:partitions') then
    call('DEL', queue:key('backlog:lanes'))
  end
end

function hooks.suspended(queue, entries)
  for _, entry in ipairs(queue:uses('places') and entries or {}) do
    places().suspend(queue, entry)
  end
end

function hooks.given_back(queue, lease)
  if lease.counted_at then require('features.partitions.limits').uncount_start(queue, lease) end
end

function hooks.sign()
  return 'places'
end

function hooks.check_ending(queue)
  if queue:uses('places') then places().check(queue) end
end

-- Only those in the stream end in batches.
function hooks.ended(queue, batch, how)
  local message = batch[1]
  if message.place == 'backlog' then backlog().remove(queue, message.id, message.map) end
  local has_run = how == 'acked' -- so under a limit, a poll has admitted it
  if has_run and queue:uses('places') then return end
  for _, each in ipairs(batch) do
    local may_be_direct = each.id == each.entry
      and (each.map[PARTITION] or each.map[PRIORITY] or not has_run and each.map[LANE])
    if may_be_direct then direct().ended(queue, each.entry) end
  end
end

function hooks.removing(queue, entries)
  if queue:uses('places') then places().release(queue, entries) end
end

function hooks.tidy(queue)
  if queue:uses('direct') then direct().clear(queue) end
  if queue:uses('places') or queue:uses('places:taken') then places().tidy(queue) end
end

function hooks.keys()
  return {
    backlog = 'zset',
    ['backlog:fields'] = 'hash',
    ['backlog:partitions'] = 'zset',
    places = 'hash',
  }
end

-- Those that are left may be of release 0.2.
function hooks.worker_left(queue)
  call('DEL', queue:key('direct:allowed'))
  if queue:uses('direct') then direct().clear(queue) end
end

function hooks.group_created(queue)
  call('DEL', queue:key('skipped'))
end

function hooks.unread_after(queue)
  return call('GET', queue:key('skipped'))
end

function hooks.count(queue, stats)
  require('features.partitions.views').count(queue, stats)
end

function hooks.describe(queue, message, details)
  details.partition, details.fields[PARTITION], details.fields[LANE] =
    message.map[PARTITION], nil, nil
  if message.place == 'backlog' then
    details.queued_at = (backlog().arrival_of(queue, message.id) or 0) / 1e6
  end
end

function hooks.source()
  return 'backlog'
end

function hooks.scan(queue, args, visit)
  return args.source == 'backlog'
    and args.partition
    and not queue:uses('backlog:lanes')
    and require('features.partitions.views').scanner(queue, args, visit)
end

return hooks
