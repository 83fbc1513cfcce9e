-- A rate on some of a queue's messages. Each start is counted at the time that the queue's own rate
-- has reserved for it, or else now.

local pacing = require('features.limits.pacing')
local rate = require('features.limits.rate')

local windows = {}

-- Its margin is up to this much wider than the queue's. Under equal rates it would miss every other
-- start by that, so the starts are put off instead.
local MOST_PUT_OFF = 2

local starts_left = {}

function windows.starts_left(list, window)
  starts_left[list] = starts_left[list] or rate.starts_left(list, window)
  return starts_left[list]
end

-- If it holds back the poll's next claim, when to look again.
function windows.closed_until(poll, list, window)
  if windows.starts_left(list, window) > 0 then return end
  local full_until, start, lead = rate.full_until(list, window), pacing.next_start(poll)
  local early_by = full_until - start
  if early_by < 0 then return end
  if poll.starts and early_by < MOST_PUT_OFF then return pacing.put_off(poll, early_by + 0.001) end
  return math.floor(full_until - lead) + 1
end

-- This comes after `closed_until`, and before the claim itself.
function windows.count_start(poll, list, window)
  rate.count(poll.queue, list, window, { (pacing.next_start(poll)) })
  starts_left[list] = starts_left[list] - 1
end

return windows
