-- Where dedup takes part. A message's terms have its `dedup` key, and how long to `keep` that.

local FIELD = 'wq1.dedup'

local hooks = {}

local function claims()
  return require('features.dedup.claims')
end

function hooks.check_storing(queue, terms)
  if terms.dedup then claims().check(queue, terms.dedup) end
end

function hooks.storing(queue, new)
  if not new.terms.dedup then return end
  require('broker.lib.fields').add(new.fields, FIELD, new.terms.dedup)
  return claims().original_of(queue, new.terms.dedup)
end

function hooks.stored(queue, new)
  if new.terms.dedup then claims().take(queue, new) end
end

-- Its claim ended when it was parked.
function hooks.reviving(_, letter)
  letter.fields = require('broker.lib.fields').without(letter.fields, FIELD)
end

function hooks.check_ending(queue, batch)
  for at = 1, #batch do
    if batch[at].map[FIELD] then return queue:check('hash', 'dedup') end
  end
end

-- `dedup_for` counts from an ack or a parking. A message that is dropped frees its key at once.
function hooks.ending(queue, batch, how)
  local keys, ids = {}, {}
  for at = 1, #batch do
    local key = batch[at].map[FIELD]
    if key then
      keys[#keys + 1], ids[#keys + 1] = key, batch[at].id
    end
  end
  if #keys > 0 then claims().release(queue, keys, ids, how ~= 'cancelled' and how ~= 'expired') end
end

-- Their work is dropped, so it cannot stand for new work.
function hooks.cancelling(queue, batch)
  hooks.ending(queue, batch, 'cancelled')
end

function hooks.tidy(queue)
  for _, key in ipairs(require('broker.recover.tidying').sample(queue, 'dedup')) do
    claims().confirm(queue, key)
  end
end

return hooks
