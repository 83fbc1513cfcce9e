-- Removes our records of messages that someone else has removed, as a plain consumer does when it
-- finishes one. Each call looks at a sample of each kind.

local ending = require('broker.settle.ending')
local hooks = require('broker.lib.hooks')
local leases = require('broker.lib.leases')
local notes = require('broker.lib.notes')
local presence = require('broker.lib.presence')

local call = redis.call

local tidying = {}

local SAMPLE = 20

-- Some fields of one of the queue's hashes.
function tidying.sample(queue, hash)
  return call('HRANDFIELD', queue:key(hash), SAMPLE)
end

local function tidy_notes(queue)
  for _, entry in ipairs(tidying.sample(queue, 'notes')) do
    if not leases.at(queue, entry) then notes.remove(queue, { entry }) end
  end
  local failing = queue:key('failing')
  for _, entry in ipairs(call('ZRANGE', failing, 0, SAMPLE)) do
    if call('HEXISTS', queue:key('notes'), entry) == 0 then call('ZREM', failing, entry) end
  end
  -- Whoever deletes a note or a dead letter from outside leaves its error's uses counted.
  if call('EXISTS', queue:key('notes'), queue:key('dead')) == 0 then
    call('DEL', queue:key('errors'))
  end
end

-- Returns whether to do so again at once.
function tidying.tidy(queue)
  for _, entry in ipairs(queue:uses('cancelled') and tidying.sample(queue, 'cancelled') or {}) do
    if not presence.has_entry(queue, entry) then ending.finish_if_cancelled(queue, entry) end
  end
  local has_more = false
  for _, tidy in ipairs(hooks.at('tidy')) do
    has_more = tidy(queue) or has_more
  end
  for _, id in ipairs(tidying.sample(queue, 'moved')) do
    if not presence.is_alive(queue, id) then ending.finish(queue, { id = id }, 'vanished') end
  end
  tidy_notes(queue)
  return has_more
end

return tidying
