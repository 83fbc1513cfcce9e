local queue, args = ...
local adding = require('broker.enqueue.adding')
local basics = require('broker.lib.basics')
local bulk = require('broker.lib.bulk')
local clock = require('broker.lib.clock')
local duties = require('broker.claim.duties')
local hooks = require('broker.lib.hooks')
local leases = require('broker.lib.leases')
local polls = require('broker.claim.polls')
local waking = require('broker.lib.waking')

local call, now = redis.call, clock.now

queue:allow_when_full()
queue:survey('paused', 'retries', 'delayed')
queue:survey('paused', 'retries') -- if there are delayed messages, these may still be absent
waking.wake_none(queue)
local poll = polls.begin(queue, args)

local function promote(due)
  queue:check_access('zset', 'delayed')
  queue:check_access('hash', 'delayed:fields')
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

-- A worker that claims by plain reads finds that out for itself.
local function may_have_left_unread()
  return args.peeks
    and poll.claimed >= math.min(poll.room, poll.room_for_new)
    and call('XLEN', queue.stream) > poll.pending + poll.claimed
end

local function claim()
  if queue:uses('paused') then return 'paused' end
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
  local any_new = wants_new and (hooks.first('has_ready', queue) or may_have_left_unread())
  if any_returned or any_new or poll:is_spent() then poll:again_by(now) end
  return not wants_new and poll.claimed == 0 and 'limited' or 'open'
end

local function register()
  if call('HEXISTS', queue:key('workers'), args.worker) == 0 then
    args.record.seen = now
    queue:save('workers', args.worker, args.record)
  end
  duties.join(queue, args.worker, args.peeks)
  hooks.each('declared', queue, args.terms)
end

local due = waking.due_in(queue, 'delayed', basics.MAX_ENTRIES)
if #due > 0 then bulk.run(promote, due) end
poll.state = claim()
poll:again_by(waking.earliest(queue, 'delayed'))
if args.record then register() end -- so late, since this poll has dealt with any call during it
hooks.each('polled', poll)
local role, watch = duties.share(poll)
local is_minded_by_keeper = role == 'standby' and poll.next_poll > now
local next_poll = is_minded_by_keeper and math.huge or poll.next_poll

-- One string costs Redis far less to send than a list for each claim.
return cmsgpack.pack({
  state = poll.state,
  claimed = poll.claims,
  now = clock.micros,
  next_due_in = next_poll < math.huge and math.floor(math.max(0, next_poll - now)) or nil,
  pending_before = poll.counts[args.worker] or 0,
  role = role,
  watch = watch,
  workers = args.record and call('HLEN', queue:key('workers')) or nil,
  ended = poll.ended,
  limit = poll.limit,
  starts = poll.starts,
  needs_replica = poll.needs_replica,
  next_tick = poll.next_tick,
})
