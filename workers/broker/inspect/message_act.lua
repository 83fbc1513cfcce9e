local queue, args = ...
local ending = require('broker.settle.ending')
local inspection = require('broker.inspect.inspection')
local leases = require('broker.lib.leases')
local listing = require('broker.inspect.listing')
local messages = require('broker.lib.messages')
local now = require('broker.lib.clock').now
local parking = require('broker.settle.parking')
local waking = require('broker.lib.waking')

local actions = {}

function actions.run(message)
  local state, due = inspection.state_of(queue, message, message.holder)
  if due == 'inf' then return 'successor' end
  if state ~= 'delayed' then return end
  waking.set_due(queue, message.entry and 'retries' or 'delayed', message.entry or message.id, now)
end

function actions.park(message)
  local note, _, due = message.note, inspection.state_of(queue, message, message.holder)
  -- A back-off goes with the failures.
  if not (message.is_failing or note.is_held_back) then message.due = tonumber(due) end
  parking.park(queue, message, note, {
    reason = 'an operator parked it',
    cause = note.invalid or (message.is_failing and note.cause) or nil,
    count = message.count or 0,
  })
end

function actions.delete(message)
  ending.finish(queue, message, 'cancelled')
end

local function outcome_for(id)
  local message, failed_at = messages.find(queue, id), nil
  if not message then return 'gone' end
  if leases.is_leased(queue, message) then return 'running' end
  message.note = {}
  if message.entry then
    message.note, failed_at, message.is_failing = inspection.failure_of(queue, message.entry)
  end
  local stamp = args.stamps and args.stamps[id]
  if stamp and stamp ~= inspection.stamp_of(message.note, failed_at) then return 'changed' end
  local is_owed = message.map['wq1.ended'] and not message.is_failing
  if is_owed and args.action ~= 'run' then return 'call' end
  return actions[args.action](message) or 'done'
end

-- These orders are how an operator empties a full server.
queue:allow_when_full()
return listing.through(args.ids, function(id)
  return { id, outcome_for(id) }
end)
