local queue, args = ...
local basics = require('broker.lib.basics')
local plans = require('features.joins.plans')

plans.check(queue, args.plan)
local join = plans.store(queue, args.plan)
if not join then return -1 end
-- A join that is whole will run, so a refusal from here on only leaves its members to the sweep.
local _, has_more = basics.refusal_of(plans.start, join)
return has_more and 1 or 0
