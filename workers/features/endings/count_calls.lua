local queue = ...
local MAX_ENTRIES = require('broker.lib.basics').MAX_ENTRIES
local messages = require('broker.lib.messages')
local notes = require('broker.lib.notes')
local now = require('broker.lib.clock').now

local call = redis.call

local key = queue:key('on_end:calls')
local since = require('broker.lib.waking').earliest(queue, 'on_end:calls')
if not since then return false end

-- Those that fail stay, and so are among the oldest.
local failing, first, error = 0, false, ''
for _, id in ipairs(queue:uses('failing') and call('ZRANGE', key, 0, MAX_ENTRIES - 1) or {}) do
  local entry = messages.entry_of(queue, id)
  if entry and call('ZSCORE', queue:key('failing'), entry) then
    if not first then
      first, error = id, notes.whole_error(queue, (notes.of(queue, entry) or {}).error)
    end
    failing = failing + 1
  end
end
local pending = call('ZCARD', key)
local is_partial = failing > 0 and pending > MAX_ENTRIES and 1 or 0
return { pending, math.max(0, now - since), failing, is_partial, first, error }
