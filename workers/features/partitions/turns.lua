-- Partitions take turns, with each other and with the stream, within the highest priority that has
-- anything.
--
-- The turns are served in rounds. A round has each partition at most once, so it can make most of
-- its writes at its end. What needs to see those writes, such as an expiry, ends the round.

local backlog = require('features.partitions.backlog')
local basics = require('broker.lib.basics')
local bulk = require('broker.lib.bulk')
local heads = require('features.partitions.heads')
local waking = require('broker.lib.waking')

local call = redis.call

-- The name under which the stream's own entries take their turn. No escaped name has braces.
local turns = { STREAM = '{}' }

-- The partitions that come next at the best rank, that rank, and whether the stream follows them.
local function next_turns(queue, most)
  local key, first = queue:key('turns'), waking.earliest(queue, 'turns')
  if not first then return {} end
  local rank, streams = backlog.rank_of_turn(first), tonumber(call('ZSCORE', key, turns.STREAM))
  local last = math.min(select(2, backlog.turns_of(rank)), streams or math.huge)
  local partitions = call('ZRANGEBYSCORE', key, first, last, 'LIMIT', 0, most)
  return partitions, rank, partitions[#partitions] == turns.STREAM and table.remove(partitions)
end

-- Returns how many turns it `served`, and perhaps what must be done `afterwards`.
local function serve_round(poll, size, taking)
  local queue, round = poll.queue, { served = 0 }
  local partitions, rank, is_stream_next = next_turns(queue, size)
  if #partitions > 0 then
    local admitted = {}
    local refusal, outcome = basics.refusal_of(heads.serve, poll, partitions, rank, admitted)
    heads.store(queue, admitted)
    for _, head in ipairs(admitted) do
      taking.unleased[#taking.unleased + 1] = head.entry
      taking.first_admitted, taking.last_admitted = taking.first_admitted or head.entry, head.entry
    end
    if refusal then error(refusal, 0) end
    round = outcome
  end
  local is_whole = round.served == #partitions and not round.afterwards
  if is_stream_next and is_whole and poll:room_left() > 0 then
    round = { served = round.served + 1, afterwards = taking.serve_stream }
  end
  -- The turns that it has given are written after this, as the round ends.
  if round.served > 0 then call('ZREMRANGEBYRANK', queue:key('turns'), 0, round.served - 1) end
  return round
end

function turns.lease_all(poll, taking)
  local queue, words = poll.queue, taking.unleased
  if #words == 0 then return end
  taking.unleased = {}
  for _, word in ipairs({ 'FORCE', 'RETRYCOUNT', 1, 'JUSTID' }) do
    words[#words + 1] = word
  end
  call('XCLAIM', queue.stream, queue.group, poll.worker, 0, unpack(words))
end

-- Serve turns until the poll has claimed `limit`. `taking` has a function to `serve_stream`. It is
-- told the entries that are claimed and `unleased`, and the `first_admitted` and `last_admitted`.
function turns.serve(poll, limit, taking)
  local size = limit
  while poll.claimed < limit and poll:room_left() > 0 do
    local round = bulk.run(serve_round, poll, math.min(size, limit - poll.claimed), taking)
    if round.served == 0 then return end
    if round.afterwards then
      -- An ending may add a message, which would replace one that is not leased.
      turns.lease_all(poll, taking)
      round.afterwards()
    end
    size = 2 * round.served -- or rounds that keep ending early would each read every turn
  end
end

return turns
