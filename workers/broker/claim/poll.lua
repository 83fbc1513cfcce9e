local queue, args = ...
local adding = require('broker.enqueue.adding')
local basics = require('broker.lib.basics')
local bulk = require('broker.lib.bulk')
local clock = require('broker.lib.clock')
local hooks = require('broker.lib.hooks')
local leases = require('broker.lib.leases')
local polls = require('broker.claim.polls')
local waking = require('broker.lib.waking')

local call, now = redis.call, clock.now

queue:allow_when_full()
local poll = polls.begin(queue, args)

local function promote(due)
  adding.check_delayed(queue)
  local moved, read = 0, bulk.reader(queue:key('delayed:fields'), due)
  for at, id in ipairs(due) do
    local packed = read(at)
    adding.promote(queue, id, packed)
    moved = moved + #(packed or '')
    if moved > basics.MAX_BYTES then break end
  end
end

local function take_returned()
  if poll.counts[leases.RETURNED] == 0 or poll:room_left() <= 0 then return end
  for _, row in ipairs(leases.of(queue, leases.RETURNED, poll:room_left())) do
    if poll:room_left() <= 0 then break end
    poll:take(row[1], row[4])
  end
end

local function take_retries()
  local due = poll:room_left() > 0 and waking.due_in(queue, 'retries', poll:room_left()) or {}
  if #due == 0 then return end
  for at, count in ipairs(leases.counts(queue, leases.WAITING, due)) do
    if poll:room_left() <= 0 then break end
    if count then
      poll:take_retry(due[at], count)
    else
      call('ZREM', queue:key('retries'), due[at]) -- a plain consumer took it
    end
  end
end

-- First deliveries. While no feature keeps any outside the stream, an ordinary read does.
local function take_new()
  local limit, before = poll.room_for_new, poll.claimed
  if limit <= 0 or poll:room_left() <= 0 then return end
  hooks.each('before_new', poll)
  if not hooks.first('has_ready', queue) then poll:read_new(limit) end
  hooks.each('take_ready', poll, limit - (poll.claimed - before))
end

local function claim()
  if call('EXISTS', queue:key('paused')) == 1 then return 'paused' end
  if poll.room == 0 then return 'open' end
  hooks.each('polling', poll)
  if poll.room <= 0 then return 'limited' end
  local state = poll.counts[leases.SUSPECTS] > 0 and require('broker.claim.suspects').take(poll)
  if state then return state end

  -- What was put back is older than all else. Retries and new messages then take turns.
  take_returned()
  local any_returned = poll.counts[leases.RETURNED] > poll.claimed
  if args.retries_first then take_retries() end
  take_new()
  if not args.retries_first then take_retries() end

  poll.has_looked = true
  poll:again_by(waking.earliest(queue, 'retries'))
  local wants_new = poll.room_for_new > 0
  if any_returned or poll:is_spent() or (wants_new and hooks.first('has_ready', queue)) then
    poll:again_by(now)
  end
  return not wants_new and poll.claimed == 0 and 'limited' or 'open'
end

local function register()
  if call('HEXISTS', queue:key('workers'), args.worker) == 0 then
    args.record.seen = now
    queue:save('workers', args.worker, args.record)
  end
  local stream = waking.stream_of(queue, args.worker)
  call('DEL', stream)
  call('XGROUP', 'CREATE', stream, queue.group, 0, 'MKSTREAM')
  if not queue:uses('evicts') then call('PEXPIRE', stream, 60000) end -- a sweep removes it too
end

local due = waking.due_in(queue, 'delayed', basics.MAX_ENTRIES)
if #due > 0 then bulk.run(promote, due) end
poll.state = claim()
poll:again_by(waking.earliest(queue, 'delayed'))
register() -- so late, since this poll has dealt with whatever woke the worker during it
hooks.each('polled', poll)

-- One string costs Redis far less to send than a list for each claim.
return cmsgpack.pack({
  state = poll.state,
  claimed = poll.claims,
  now = clock.micros,
  next_due_in = poll.next_poll < math.huge and math.floor(math.max(0, poll.next_poll - now)) or nil,
  pending_before = poll.counts[args.worker] or 0,
  last_delivered = args.peeks and leases.group(queue)['last-delivered-id'] or nil,
  ended = poll.ended,
  limit = poll.limit,
  starts = poll.starts,
  needs_replica = poll.needs_replica,
})
