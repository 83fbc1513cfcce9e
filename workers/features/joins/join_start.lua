local queue, args = ...
local joins = require('features.joins.joins')
local plans = require('features.joins.plans')

return plans.start(joins.open(queue, args.id)) and 1 or 0
