-- The points at which features take part. A feature's hooks.lua has a function for each point that
-- concerns it. Redis defines a file's functions anew in each call, so a hooks.lua requires the rest
-- of its feature only once a message uses it.
--
-- A message is stored:
--   check_storing(queue, terms)            raise now, if Redis would refuse a write
--   storing(queue, new)                    change `new`, or return an id that stands for it
--   keep_ready(queue, id, fields, arrival) return true to keep a due message outside the stream
--   stored(queue, new)
--   reviving(queue, letter, terms)         a dead letter is sent back; return true to drop it
--   find(queue, id), holds(queue, id)      return a message that is kept so, or its place's name
--
-- A message may start:
--   polling(poll)                          lower its `room`, or say that it `screens_all` entries
--   holds_back(poll, entry, fields, count) return true if an entry may not start again yet
--   diverts(poll, entry, fields)           return true if a new entry was taken from the stream
--   has_ready(queue)                       return true if messages wait that no read would find
--   before_new(poll), take_ready(poll, n)  around the reading of new entries
--   holds_head(poll, head, fields)         for the next of a lane: see partitions/heads.lua
--   starting(poll, entry, fields)          it is about to be claimed, by such a poll
--   polled(poll)
--   suspended(queue, entries)              their leases are over, and they will run again
--   given_back(queue, lease)               no handler saw it
--   runs_lost(queue, entry, record, lost)  its `timeouts` or `crashes` that no worker will report
--
-- A message ends:
--   is_replaced(queue, message)            return true to cancel it, in the place of a retry
--   parking(queue, message, letter)        add to what is kept of it
--   cancelling(queue, batch)               they are cancelled, and end when their leases do
--   single_out(queue, batch)               mark as `is_alone` those that must end one by one
--   sign()                                 return keys that it asks for, and that are mostly absent
--   check_ending(queue, batch, how)        raise now, if Redis would refuse a write
--   ending(queue, batch, how)              before their follow-ups are stored; it may be repeated
--   ended(queue, batch, how)               after them
--   removing(queue, entries)               a batch leaves the stream
--
-- Upkeep, and what operators see:
--   tidy(queue)                            remove some stale records; return true if more are left
--   keys()                                 return the types of the keys that mean there is work
--   group_created(queue), worker_left(queue)
--   declared(queue, terms, is_boot)        a worker with these terms boots or registers
--   unread_after(queue)                    return where unread entries begin, if the group is past
--   count(queue, stats)                    add the messages that are kept outside the stream
--   describe(queue, message, details, whole)  for one that is live, parked or kept
--   hastening(queue, message)              an operator is about to make it due
--   source()                               return the name of a place that a listing goes through
--   scan(queue, args, visit)               return a quicker function to go through it

local FEATURES = require('hooks')

local hooks = {}
local by_point = {}

-- The functions of the features that take part at a point.
function hooks.at(point)
  local found = by_point[point]
  if found then return found end
  found = {}
  for _, name in ipairs(FEATURES) do
    found[#found + 1] = require(name)[point]
  end
  by_point[point] = found
  return found
end

function hooks.each(point, a, b, c, d)
  local found = by_point[point] or hooks.at(point)
  for at = 1, #found do
    found[at](a, b, c, d)
  end
end

-- The first answer that is neither nil nor false. The rest are then not asked.
function hooks.first(point, a, b, c, d)
  local found = by_point[point] or hooks.at(point)
  for at = 1, #found do
    local answer = found[at](a, b, c, d)
    if answer then return answer end
  end
end

return hooks
