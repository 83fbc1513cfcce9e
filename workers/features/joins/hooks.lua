-- Where joins take part. A message may be a member or a callback, and its ack may bring `joins`.

local MEMBER, CALLBACK = 'wq1.join', 'wq1.joined'

local hooks = {}

local function is_concerned(message)
  return message.joins or message.map[MEMBER] or message.map[CALLBACK]
end

-- The joins of which it is a member and the callback.
local function joins_of(queue, message)
  local named_in = require('features.joins.joins').named_in
  return named_in(queue, message.map[MEMBER]), named_in(queue, message.map[CALLBACK])
end

-- Any member may be the last, whose ending stores the callback.
function hooks.single_out(_, batch)
  for at = 1, #batch do
    if is_concerned(batch[at]) then batch[at].is_alone = true end
  end
end

function hooks.check_ending(queue, batch)
  local message = batch[1]
  if not is_concerned(message) then return end
  for _, plan in ipairs(message.joins or {}) do
    require('features.joins.plans').check(queue, plan)
  end
  for _, join in pairs({ joins_of(queue, message) }) do
    join:check()
  end
end

function hooks.ended(queue, batch, how)
  local message = batch[1]
  if not is_concerned(message) then return end
  for _, plan in ipairs(message.joins or {}) do
    local plans = require('features.joins.plans')
    plans.start(plans.store(queue, plan), plan.total)
  end
  local own, answered = joins_of(queue, message)
  if own and how == 'parked' and own:waits_for_parked() then
    own:mark_parked(own.index, true)
  elseif own then
    own:count_member(tostring(own.index), how == 'acked', message.result ~= '' and message.result)
  end
  if answered and how ~= 'parked' then answered:remove() end
end

function hooks.reviving(queue, letter)
  local own = letter.map[MEMBER] and joins_of(queue, letter)
  if own then own:mark_parked(own.index, false) end
end

function hooks.describe(queue, message, details)
  if not is_concerned(message) then return end
  details.join = require('features.joins.views').membership(joins_of(queue, message))
end

function hooks.tidy(queue)
  return queue:uses('joins') and require('features.joins.watching').sweep(queue)
end

function hooks.keys()
  return { joins = 'zset' }
end

return hooks
