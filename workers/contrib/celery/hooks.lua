-- Where Celery's queues take part. A poll's terms have the queue's lists as `celery`.
--
--   celery:lists       JSON: the names of those lists, for whoever counts what waits
--   celery:runs        entry -> how far its run has come, as journal.py writes it
--   celery:run:ENTRY   its outcome, and which of its effects are done

local call = redis.call

local hooks = {}

local PUBLISHED_FOR = 30 * 86400000
-- How the reason begins if Celery itself has seen the failure.
local FAILED = 'it failed in Celery'

local function is_of_celery(queue)
  return string.find(queue.stream, 'celery:', 1, true) and queue:uses('celery:lists')
end

function hooks.declared(queue, terms)
  if not terms.celery then return end
  local lists = cjson.encode(terms.celery.lists)
  require('broker.lib.lifetimes').set(queue, queue:key('celery:lists'), lists, PUBLISHED_FOR)
end

function hooks.before_new(poll)
  if poll.terms.celery then require('contrib.celery.intake').take(poll) end
end

function hooks.count(queue, stats)
  local lists = is_of_celery(queue) and cjson.decode(call('GET', queue:key('celery:lists'))) or {}
  for _, list in ipairs(lists) do
    local length = call('LLEN', list)
    stats.ready = stats.ready + length
    stats.oldest =
      math.min(stats.oldest, require('contrib.celery.ages').oldest(queue, list, length))
  end
end

function hooks.check_ending(queue, batch, how)
  if not is_of_celery(queue) then return end
  for _, message in ipairs(batch) do
    local has_failed = string.sub(message.parked_for or '', 1, #FAILED) == FAILED
    message.is_heard = message.is_heard or how == 'acked' or has_failed or message.place == 'dead'
  end
end

function hooks.ended(queue, batch, how)
  if batch[1].place == 'celery' then require('contrib.celery.orders').remove_from_list(batch[1]) end
  if how == 'parked' and is_of_celery(queue) then
    require('contrib.celery.letters').drop_oldest(queue, batch[1])
  end
end

function hooks.removing(queue, entries)
  if not is_of_celery(queue) then return end
  local keys = {}
  for at, entry in ipairs(entries) do
    keys[at] = queue:key('celery:run:' .. entry)
  end
  call('DEL', unpack(keys))
  call('HDEL', queue:key('celery:runs'), unpack(entries))
end

-- A mark goes by a connection of its own, so it can arrive after its message has ended.
function hooks.tidy(queue)
  if not is_of_celery(queue) then return end
  local is_untidy = false
  for _, entry in ipairs(require('broker.recover.tidying').sample(queue, 'celery:runs')) do
    if not require('broker.lib.leases').at(queue, entry) then
      hooks.removing(queue, { entry })
      is_untidy = true
    end
  end
  return is_untidy
end

function hooks.describe(_, message, details, whole)
  if message.map.envelope and not whole then details.fields.envelope = '' end
end

function hooks.hastening(queue, message)
  if message.map.envelope and message.place == 'delayed' then
    require('contrib.celery.orders').drop_eta(queue, message)
  end
end

return hooks
