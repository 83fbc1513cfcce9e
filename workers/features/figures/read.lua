local queue, args = ...
local periods = require('features.figures.periods')
local tallies = require('features.figures.tallies')

local call = redis.call

local MOST_ROWS = 2000

local now = args.now or require('broker.lib.clock').now
local step = periods.step_for(args.span)
local first = args.first or (now - args.span) - (now - args.span) % step

local found, rows, start = {}, 0, first
while start <= now and rows < MOST_ROWS do
  local flat = call('HGETALL', periods.key(queue, step, start))
  if #flat > 0 then found[#found + 1] = { start, flat } end
  rows, start = rows + #flat / 2, start + step
end

-- In the same step as their periods, or one that is closed meanwhile would count twice or never.
local open = {}
for _, name in ipairs(call('HKEYS', tallies.key(queue))) do
  local moment = math.min(now, (tallies.origin(name)))
  if first <= moment and moment < start then
    open[#open + 1] = { moment - moment % step, call('HGET', tallies.key(queue), name) }
  end
end
return { now, step, first, start, found, open }
