local queue, args = ...
local adding = require('broker.enqueue.adding')
local ending = require('broker.settle.ending')
local fields = require('broker.lib.fields')
local hooks = require('broker.lib.hooks')
local listing = require('broker.inspect.listing')
local messages = require('broker.lib.messages')
local now = require('broker.lib.clock').now
local whole = require('broker.lib.basics').whole

local call = redis.call

local actions = {}

function actions.purge(letter)
  ending.finish(queue, letter, 'cancelled')
  return { letter.id, 'done' }
end

-- The message keeps its id, its deliveries and its due time. Its failures and expiry end with
-- parking.
function actions.retry(letter)
  local id, note = letter.id, letter.note
  local terms = { id = id, revived = letter, at = (note.due or 0) > now and note.due or nil }
  if hooks.first('reviving', queue, letter, terms) then
    actions.purge(letter)
    return { id, 'dropped' }
  end
  local list = letter.fields
  for _, name in ipairs({ fields.ID, fields.DELIVERED, fields.EXPIRES }) do
    list = fields.without(list, name)
  end
  fields.add(list, fields.DELIVERED, whole(note.delivery))
  adding.check(queue, terms)
  local _, replaced = adding.add(queue, list, terms)
  ending.remove_dead(queue, id)
  return { id, 'done', replaced }
end

local function act_on(id)
  local packed, stamp = call('HGET', queue:key('dead:fields'), id), args.stamps and args.stamps[id]
  if not packed then
    ending.remove_dead(queue, id)
    return { id, 'gone' }
  end
  local letter = messages.kept_in('dead', id, cmsgpack.unpack(packed))
  if stamp and stamp ~= call('ZSCORE', queue:key('dead'), id) then return { id, 'changed' } end
  letter.note = cmsgpack.unpack(call('HGET', queue:key('dead:notes'), id))
  letter.keep = letter.note.keep
  return actions[args.action](letter)
end

-- Either frees memory, so it must work on a full server.
queue:allow_when_full()
queue:check('zset', 'dead')
queue:check('hash', 'dead:fields', 'dead:notes', 'errors')
local ids = args.ids
  or call('ZRANGEBYSCORE', queue:key('dead'), '-inf', args.cutoff, 'LIMIT', 0, 100)
return listing.through(ids, act_on)
