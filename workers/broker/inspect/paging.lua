-- Walks a sorted set by a cursor of {score, member}. Unlike an offset, that stays right while
-- members come and go, and unlike a score alone, it gets past any number of ties.

local MAX_ENTRIES = require('broker.lib.basics').MAX_ENTRIES

local call = redis.call

local paging = {}

-- Redis orders ties by their bytes, where Lua's `<` would follow the server's locale.
local function precedes(first, second)
  for at = 1, math.min(#first, #second) do
    local left, right = string.byte(first, at), string.byte(second, at)
    if left ~= right then return left < right end
  end
  return #first < #second
end

local function count_before(set, score, member)
  local low, high = call('ZCOUNT', set, '-inf', '(' .. score), call('ZCOUNT', set, '-inf', score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if precedes(call('ZRANGE', set, middle, middle)[1], member) then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

local function as_cursors(flat)
  local cursors = {}
  for at = 1, #flat, 2 do
    cursors[#cursors + 1] = { flat[at + 1], flat[at] }
  end
  return cursors
end

-- These two give the next members, each as a cursor, and begin at their end without one.
function paging.upward(set, after)
  local start = after and count_before(set, after[1], after[2] .. '\0') or 0
  return as_cursors(call('ZRANGE', set, start, start + MAX_ENTRIES - 1, 'WITHSCORES'))
end

function paging.downward(set, after)
  local start = after and call('ZCARD', set) - count_before(set, after[1], after[2]) or 0
  return as_cursors(call('ZREVRANGE', set, start, start + MAX_ENTRIES - 1, 'WITHSCORES'))
end

return paging
