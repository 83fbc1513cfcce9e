-- A dedup key's claim names the message that holds it, and how long to `keep` it after that.

local lifetimes = require('broker.lib.lifetimes')
local now = require('broker.lib.clock').now
local queues = require('broker.lib.queues')

local call = redis.call

local claims = {}

-- The key stays taken for what is left of its claim's `keep`.
local function keep_after(queue, key, claim, ended_at)
  local left = ended_at + claim.keep - now
  if left > 0 then lifetimes.set(queue, queue:key_for('dedup', key), claim.id, left) end
end

-- The claim of the live message that holds a key. A plain consumer's ack tells us nothing, so a
-- message found to be gone counts as having ended when it was last seen.
local function live_claim(queue, key)
  local claim = queue:load('dedup', key)
  if not claim or require('broker.lib.presence').is_alive(queue, claim.id) then return claim end
  keep_after(queue, key, claim, claim.seen)
  call('HDEL', queue:key('dedup'), key)
end

function claims.check(queue, key)
  queue:check('hash', 'dedup', 'moved', 'delayed:fields', 'backlog:fields')
  queues.check_key(queue:key_for('dedup', key), 'string')
end

-- The id of the message that a new one with this key would duplicate, if any.
function claims.original_of(queue, key)
  local claim = live_claim(queue, key)
  if not claim then return lifetimes.get(queue, queue:key_for('dedup', key)) end
  if now <= (claim.expires or now) then return claim.id end
  local late = require('broker.lib.messages').find(queue, claim.id)
  if not late or require('broker.lib.expiry').is_bound_to_run(queue, late) then return claim.id end
end

function claims.take(queue, new)
  local claim = { id = new.id, keep = new.terms.keep, seen = now, expires = new.expires_at }
  queue:save('dedup', new.terms.dedup, claim)
end

-- End the claims that the messages with these `ids` have on these `keys`.
function claims.release(queue, keys, ids, have_run)
  local held = {}
  for at, json in ipairs(call('HMGET', queue:key('dedup'), unpack(keys))) do
    local claim = json and cjson.decode(json)
    if claim and claim.id == ids[at] then
      held[#held + 1] = keys[at]
      if have_run then keep_after(queue, keys[at], claim, now) end
    end
  end
  if #held > 0 then call('HDEL', queue:key('dedup'), unpack(held)) end
end

-- Note that the key's message is still there, or else end its claim.
function claims.confirm(queue, key)
  local claim = live_claim(queue, key)
  if not (claim and claim.keep > 0) then return end
  claim.seen = now
  queue:save('dedup', key, claim)
end

return claims
