-- Where debouncing takes part. A message's terms have its `debounce` key, and the `debounce_max`
-- for which a burst may put it off. It waits in its partition's backlog, where it is cheap to
-- replace.

local FIELD = 'wq1.debounce'

local hooks = {}

local function bursts()
  return require('features.debounce.bursts')
end

function hooks.check_storing(queue, terms)
  if terms.debounce then bursts().check(queue) end
end

function hooks.storing(queue, new)
  if new.terms.debounce then bursts().replace(queue, new) end
end

function hooks.keep_ready(queue, id, list, arrival)
  return require('broker.lib.fields').get(list, FIELD)
    and require('features.partitions.backlog').add(queue, id, list, arrival)
end

function hooks.stored(queue, new)
  if new.terms.debounce then bursts().claim(queue, new) end
end

function hooks.reviving(queue, letter, terms)
  return letter.map[FIELD] and bursts().revive(queue, letter.map[FIELD], letter, terms)
end

function hooks.is_replaced(queue, message)
  return message.map[FIELD] and bursts().has_successor(queue, message.map[FIELD], message.id)
end

function hooks.parking(queue, message, letter)
  if message.map[FIELD] then bursts().keep_times(queue, message.map[FIELD], message.id, letter) end
end

-- Its ending may release its successor.
function hooks.single_out(_, batch)
  for at = 1, #batch do
    if batch[at].map[FIELD] then batch[at].is_alone = true end
  end
end

function hooks.check_ending(queue, batch)
  if batch[1].map[FIELD] then bursts().check(queue) end
end

function hooks.ending(queue, batch)
  local message = batch[1]
  if message.map[FIELD] then bursts().release(queue, message.map[FIELD], message.id) end
end

function hooks.tidy(queue)
  for _, key in ipairs(require('broker.recover.tidying').sample(queue, 'debounce')) do
    bursts().release_if_gone(queue, key)
  end
end

function hooks.keys()
  return { debounce = 'hash' }
end

return hooks
