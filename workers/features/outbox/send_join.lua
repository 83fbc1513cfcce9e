local queue, args = ...
local marks = require('features.outbox.marks')
local plans = require('features.joins.plans')

local WHOLE = -1

if require('broker.lib.clock').now > args.deadline then return false end
marks.check(queue)
local plan = args.plan
if marks.exists(queue, plan.id) then return WHOLE end

-- All senders have the same members, so each goes on from where any has got to.
local join = require('features.joins.joins').open(queue, plan.id)
local status = join:get('status')
if status and status ~= 'storing' then return WHOLE end
local staged = redis.call('LLEN', join:key('staged'))
if staged ~= plan.first then return staged end
plans.check(queue, plan)
plans.store(queue, plan)
if staged + #plan.members < plan.total then return staged + #plan.members end
marks.set(queue, plan.id)
return WHOLE
