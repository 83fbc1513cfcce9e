-- What one waiting worker does for all, so that the rest cost Redis almost nothing.
--
-- The *keeper* polls when something falls due, and at least once in each `period`. `bell:alarm` has
-- its name and that time, and expires soon after, so that another worker's check takes over.
--
-- Workers with a gate or a limit may not claim by a plain read. One of them *watches* the stream
-- and `bell:any`, and polls when either has news. Whoever claims passes that on by an entry in
-- `bell:watch`, whose id is the *baton*. It says `after` which id to watch, or to `look` first.
-- While a limit holds, no entry in the stream could help, so that id is empty.

local SUSPECTS = require('broker.lib.leases').SUSPECTS
local basics = require('broker.lib.basics')
local hooks = require('broker.lib.hooks')
local now = require('broker.lib.clock').now
local waking = require('broker.lib.waking')

local call = redis.call

local duties = {}

local ALARM, WATCH = 'bell:alarm', 'bell:watch'
-- How late a keeper may be, and how long a bell lasts if no worker renews it.
local GRACE, BELL_LASTS = 250, 60000

-- A shared bell keeps one entry at most.
local function last_of(queue, bell)
  local entry = call('XRANGE', queue:key(bell), '-', '+')[1]
  return entry and entry[1]
end

local function alarm_of(queue)
  local due, keeper = string.match(call('GET', queue:key(ALARM)) or '', '^(%d+) (.*)')
  return keeper, tonumber(due)
end

-- Whether another worker will poll by that moment.
function duties.is_kept_by_another(queue, worker, moment)
  local keeper, due = alarm_of(queue)
  return keeper ~= nil and keeper ~= worker and due <= moment
end

function duties.keep(queue, worker, due)
  local lasts = basics.whole(due - now + GRACE)
  call('SET', queue:key(ALARM), basics.whole(due) .. ' ' .. worker, 'PX', lasts)
end

local function call_another(queue, worker)
  if alarm_of(queue) == worker then call('DEL', queue:key(ALARM)) end
  waking.ring(queue, waking.ANY, 'look', 1)
end

-- The worker cannot poll, so another must, and take on its duties.
function duties.hand_over(queue, worker)
  call_another(queue, worker)
  waking.ring(queue, WATCH, 'look', '')
end

-- The worker's own bell, and then those that it shares.
local function bells_of(queue, worker, peeks)
  return { waking.bell_of(queue, worker), queue:key(waking.ANY), peeks and queue:key(WATCH) or nil }
end

function duties.keep_bells(queue, worker, peeks)
  for _, bell in ipairs(bells_of(queue, worker, peeks)) do
    if queue:uses('evicts') then
      call('PERSIST', bell)
    else
      call('PEXPIRE', bell, BELL_LASTS)
    end
  end
end

-- Make the worker's bell anew, and the shared ones if they are missing.
function duties.join(queue, worker, peeks)
  local bells = bells_of(queue, worker, peeks)
  call('DEL', bells[1])
  call('XGROUP', 'CREATE', bells[1], queue.group, 0, 'MKSTREAM')
  for at = 2, #bells do
    redis.pcall('XGROUP', 'CREATE', bells[at], queue.group, 0, 'MKSTREAM')
    call('XGROUP', 'DELCONSUMER', bells[at], queue.group, worker) -- to drop what it has read there
  end
  duties.keep_bells(queue, worker, peeks)
end

-- The worker is gone, and its record too.
function duties.leave(queue, worker)
  local shared = { queue:key(waking.ANY), queue:key(WATCH) }
  call('DEL', waking.bell_of(queue, worker))
  hooks.each('worker_left', queue)
  if call('EXISTS', queue:key('workers')) == 0 then
    return call('DEL', queue:key(ALARM), unpack(shared))
  end
  for _, bell in ipairs(shared) do
    redis.pcall('XGROUP', 'DELCONSUMER', bell, queue.group, worker)
  end
  duties.hand_over(queue, worker)
end

local function watch_after(poll)
  return poll.state == 'open' and poll:last_delivered() or ''
end

-- After a poll that claimed nothing: the baton and the id to watch after, if it is to watch. The
-- keeper always begins to, in case the one that had the baton is gone.
local function watch_for(poll, is_keeper)
  if not (poll.args.watch or is_keeper) then return nil end
  local held, was_after = unpack(poll.args.watch or {})
  local latest = last_of(poll.queue, WATCH)
  local is_replaced = held and latest and held ~= latest
  local has_reopened = was_after == '' and poll.state == 'open' -- which the next may not know
  if is_replaced and not has_reopened then return nil end
  return { latest or '0', watch_after(poll) }
end

-- Returns whether the poll's worker is now the keeper.
local function keep_time(poll)
  local queue, worker = poll.queue, poll.worker
  if poll.next_poll <= now then
    call_another(queue, worker)
    return false
  end
  local answered = last_of(queue, waking.ANY)
  if answered then call('XDEL', queue:key(waking.ANY), answered) end
  local due = math.ceil(math.min(poll.next_poll, now + poll.args.period))
  if duties.is_kept_by_another(queue, worker, due) then return false end
  duties.keep(queue, worker, due)
  return true
end

-- At the end of a poll. Returns its worker's role, and what it is to watch. A suspect needs an
-- empty worker, so while one waits, every worker polls 'for_itself'.
function duties.share(poll)
  if poll.state ~= 'open' and poll.state ~= 'limited' and poll.state ~= 'paused' then
    duties.hand_over(poll.queue, poll.worker)
    return 'for_itself'
  end
  local is_keeper, any_suspects = keep_time(poll), poll.counts[SUSPECTS] > 0
  local role = is_keeper and 'keeper' or any_suspects and 'for_itself' or 'standby'
  if not poll.args.peeks or poll.state == 'paused' then return role end
  if poll.claimed == 0 then return role, watch_for(poll, is_keeper) end
  waking.ring(poll.queue, WATCH, 'after', watch_after(poll))
  return role
end

return duties
