-- Where `on_end` takes part. A message is reported if its field says so, or if the workers that
-- booted last have published its task, so whoever ends it need not know the app. A feature may
-- say that an ending `is_heard` already.
--
--   on_end         JSON: task -> whether it has a callback, with the empty name for any other
--   on_end:calls   id -> when it was stored, for each call that is live. Only operators read it.

local FLAG, CALL = 'wq1.on_end', 'wq1.ended'
local PUBLISHED_FOR = 30 * 86400000

local hooks = {}

local published = {}

local function is_published(queue, message)
  published[queue] = published[queue] or cjson.decode(redis.call('GET', queue:key('on_end')))
  local task = message.task or require('broker.lib.fields').task_in(message.map.data)
  local own = published[queue][task or '']
  return own or (own == nil and published[queue][''])
end

local function is_reported(queue, message, how)
  if how == 'vanished' or message.map[CALL] or message.is_heard then return false end
  return message.map[FLAG] or (queue:uses('on_end') and is_published(queue, message))
end

function hooks.declared(queue, terms, is_boot)
  local lifetimes, key = require('broker.lib.lifetimes'), queue:key('on_end')
  if terms.on_end then
    lifetimes.set(queue, key, cjson.encode(terms.on_end), PUBLISHED_FOR)
  elseif is_boot then
    redis.call('DEL', key)
  end
end

function hooks.sign()
  return 'on_end'
end

function hooks.parking(_, message, letter)
  message.letter = letter
end

function hooks.check_ending(queue, batch, how)
  for at = 1, #batch do
    if is_reported(queue, batch[at], how) then
      return require('features.endings.calls').check(queue)
    end
  end
end

function hooks.ended(queue, batch, how)
  for at = 1, #batch do
    local message = batch[at]
    if message.map[CALL] then redis.pcall('ZREM', queue:key('on_end:calls'), message.id) end
    if is_reported(queue, message, how) then
      require('features.endings.calls').add(queue, message, how)
    elseif message.start then -- a call uses none of the queue's rate
      require('broker.lib.hooks').each('given_back', queue, message)
      require('broker.lib.waking').wake_one(queue)
    end
  end
end

function hooks.stored(queue, new)
  local letter = new.terms.revived
  if letter and letter.map[CALL] then
    local calls = require('features.endings.calls')
    require('broker.lib.basics').refusal_of(calls.note_pending, queue, new.id)
  end
end

function hooks.tidy(queue)
  if queue:uses('on_end:calls') then require('features.endings.calls').tidy(queue) end
end

-- A call repeats its message's payload and result, which a list has no room for.
function hooks.describe(_, message, details, whole)
  if message.map[CALL] and not whole then
    details.fields['ended.data'] = string.sub(message.map['ended.data'] or '', 1, 1024)
    details.fields['ended.result'] = nil
  end
end

return hooks
