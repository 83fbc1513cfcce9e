local queue, args = ...
local MAX_ENTRIES = require('broker.lib.basics').MAX_ENTRIES
local deaths = require('broker.recover.deaths')
local leases = require('broker.lib.leases')
local recovery = require('broker.recover.recovery')

queue:allow_when_full()
local replica = string.match(args.worker, '^wq:(.*):') or args.worker
if args.exit then
  args.exit.replica = replica
  deaths.note(queue, args.worker, args.exit)
else
  deaths.forget_replica(queue, replica)
end
if not leases.group(queue) then
  redis.call('HDEL', queue:key('workers'), args.worker)
  require('broker.claim.duties').leave(queue, args.worker)
  return { 1, 0, false }
end

local terms = { visibility = args.visibility, has_ended = true, death = args.death }
local moved, parked = recovery.recover(queue, args.worker, 0, MAX_ENTRIES, terms)
local is_done = recovery.remove_if_empty(queue, args.worker)
return { is_done and 1 or 0, moved, parked or false }
