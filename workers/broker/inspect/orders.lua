-- What an operator does to a live message. An action may return an outcome other than 'done'.

local ending = require('broker.settle.ending')
local hooks = require('broker.lib.hooks')
local inspection = require('broker.inspect.inspection')
local leases = require('broker.lib.leases')
local now = require('broker.lib.clock').now
local parking = require('broker.settle.parking')
local waking = require('broker.lib.waking')

local orders = {}

local actions = {}
local REACHES_RUNNING = { cancel = true, force = true }

function actions.run(queue, message)
  local state, due = inspection.state_of(queue, message, message.holder)
  if due == 'inf' then return 'successor' end
  if state ~= 'delayed' or message.note.is_held_back then return 'ready' end
  hooks.each('hastening', queue, message)
  waking.set_due(queue, message.entry and 'retries' or 'delayed', message.entry or message.id, now)
end

function actions.park(queue, message)
  local note, _, due = message.note, inspection.state_of(queue, message, message.holder)
  -- A back-off goes with the failures.
  if not (message.is_failing or note.is_held_back) then message.due = tonumber(due) end
  parking.park(queue, message, note, {
    reason = 'an operator parked it',
    cause = note.invalid or (message.is_failing and note.cause) or nil,
    count = message.count or 0,
  })
end

function actions.delete(queue, message)
  ending.finish(queue, message, 'cancelled')
end

function actions.cancel(queue, message, force)
  if not ending.cancel(queue, message, true, force) then return 'cancelled' end
  return leases.is_cancelled(queue, message.entry) and 'stopping'
end

function actions.force(queue, message)
  return actions.cancel(queue, message, true)
end

-- Returns the outcome. A message that was shown as failing has a `stamp`, which it must still have.
function orders.carry_out(queue, message, action, stamp)
  if leases.is_leased(queue, message) and not REACHES_RUNNING[action] then return 'running' end
  message.note = {}
  if message.entry then
    local note, _, is_failing = inspection.failure_of(queue, message.entry)
    message.note, message.is_failing = note, is_failing
  end
  if stamp and stamp ~= inspection.stamp_of(message.note, message.is_failing) then
    return 'changed'
  end
  local is_owed = message.map['wq1.ended'] and not message.is_failing
  if is_owed and action ~= 'run' then return 'call' end
  return actions[action](queue, message) or 'done'
end

return orders
