-- A dedup key's claim names the message that holds it, and how long to `keep` it after that.
-- uses: presence lifetimes

local function end_dedup(dedup, claim, ended_at)
  local left = ended_at + claim.keep - now
  if left > 0 then setter_for(left)(key_for('dedup', dedup), claim.id) end
  write('HDEL', 'dedup', dedup)
end

local function release_dedup(message, ended_at)
  local claim = message.dedup and load(key('dedup'), message.dedup)
  if claim and claim.id == (message.id or message.entry) then
    end_dedup(message.dedup, claim, ended_at)
  end
end

-- The id of the message that holds a dedup key. A plain consumer's ack tells us nothing, so a
-- message found to be gone counts as having ended when it was last seen.
local function holder_of(dedup)
  local claim = load(key('dedup'), dedup)
  if claim and is_alive(claim.id) then return claim.id, claim end
  if claim then end_dedup(dedup, claim, claim.seen) end
  return get_unless_lapsed(key_for('dedup', dedup))
end
