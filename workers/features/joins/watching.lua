-- Finds the members that have ended without telling their join, and cancels those of a cancelled
-- one.

local basics = require('broker.lib.basics')
local ending = require('broker.settle.ending')
local joins = require('features.joins.joins')
local leases = require('broker.lib.leases')
local messages = require('broker.lib.messages')
local plans = require('features.joins.plans')
local presence = require('broker.lib.presence')

local call = redis.call

local watching = {}

local JOINS_PER_SWEEP = 20

-- The queue and the id of a member or a callback, as a join records it.
function watching.unpack(join, packed)
  local message = cmsgpack.unpack(packed)
  return join.home:other(message.queue), message.id
end

-- 'dead', 'alive', or nothing if the message is gone.
local function whereabouts(queue, id)
  return presence.is_parked(queue, id) and 'dead' or presence.is_alive(queue, id) and 'alive'
end

local function cancel(queue, id)
  local is_cancelled = leases.is_cancelled(queue, messages.entry_of(queue, id))
  local message = not is_cancelled and messages.find(queue, id)
  if message then ending.cancel(queue, message, true) end
end

-- `members` are indexes and records in turn. Returns whether any had ended, and whether it stopped
-- early.
function watching.check_members(join, members)
  local is_cancelled, has_found = join:get('cancelled'), false
  for at = 1, #members, 2 do
    local queue, id = watching.unpack(join, members[at + 1])
    if is_cancelled and messages.has_read_enough() then return true, true end
    if is_cancelled then cancel(queue, id) end
    local found = whereabouts(queue, id)
    if not found or (found == 'dead' and not join:waits_for_parked()) then
      join:check() -- each time, since any of them may be the last
      join:count_member(members[at], false)
      has_found = true
    elseif found == 'dead' then -- it may have been parked by a release that marks none
      join:mark_parked(members[at], true)
    end
  end
  return has_found
end

-- Returns whether there may be more to do: members to start, or others that have vanished.
local function check_join(join, sample)
  local status, callback = join:get('status', 'callback')
  if not status or (callback and not whereabouts(watching.unpack(join, callback))) then
    join:remove()
  elseif status == 'open' then
    local members = call('HRANDFIELD', join:key('members'), sample, 'WITHVALUES')
    local has_found = watching.check_members(join, members)
    return plans.start(join) or has_found -- its producer may have died while starting them
  end
end

-- Look at a few joins. Returns whether to do so again at once.
function watching.sweep(queue)
  local ids = call('ZRANDMEMBER', queue:key('joins'), JOINS_PER_SWEEP)
  for _, id in ipairs(ids) do
    local sample = math.ceil(basics.MAX_ENTRIES / #ids)
    local _, has_more = basics.refusal_of(check_join, joins.open(queue, id), sample)
    if has_more then return true end
  end
end

return watching
