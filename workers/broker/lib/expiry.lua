-- Expiry bars a message's first start, and its retries. A run that was only interrupted, as by a
-- deploy or a crash, goes on.

local fields = require('broker.lib.fields')
local leases = require('broker.lib.leases')
local now = require('broker.lib.clock').now

local expiry = {}

-- Whether the last of an entry's `count` deliveries began and did not come to its own end.
local function was_interrupted(queue, entry, count)
  local note = count > 0 and queue:load('notes', entry) or {}
  -- A note that was stored without `ended` tells only that some run failed.
  return count > (note.ended or (note.failures or note.invalid) and count or 0)
end

-- Only a message that has been delivered has an `entry` and a `count` to give.
function expiry.has_expired(queue, list, entry, count)
  local expires_at = fields.get(list, fields.EXPIRES)
  return expires_at
    and now > (tonumber(expires_at) or math.huge)
    and not (count and was_interrupted(queue, entry, count))
end

-- Whether a live message runs or will. One that is cancelled or has expired is only yet to be
-- dropped, and must not stand for another.
function expiry.is_bound_to_run(queue, message)
  if leases.is_cancelled(queue, message.entry) then return false end
  return leases.is_leased(queue, message)
    or not expiry.has_expired(queue, message.fields, message.entry, message.count)
end

return expiry
