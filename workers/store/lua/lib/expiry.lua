-- Expiry bars a message's first start, and its retries. A run that was only interrupted, as by a
-- deploy or a crash, goes on.
-- uses: leases

local function is_past_expiry(fields)
  local expires_at = field_of(fields, EXPIRES)
  return expires_at and now > (tonumber(expires_at) or math.huge)
end

-- Whether the last of an entry's `count` deliveries began and did not come to its own end.
local function was_interrupted(entry, count)
  local note = count > 0 and load(key('notes'), entry) or {}
  -- A note that was stored without `ended` tells only that some run failed.
  return count > (note.ended or (note.failures or note.invalid) and count or 0)
end

-- Only a message that has been delivered has an `entry` and a `count` to give.
local function has_expired(fields, entry, count)
  return is_past_expiry(fields) and not (count and was_interrupted(entry, count))
end

-- Whether a live message runs or will. One that is cancelled or has expired is only yet to be
-- dropped, and must not stand for another.
local function is_bound_to_run(message)
  if message.entry and is_cancelled(message.entry) then return false end
  return is_leased(message) or not has_expired(message.fields, message.entry, message.count)
end
