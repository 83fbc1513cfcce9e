local queue, args = ...
local lifetimes = require('broker.lib.lifetimes')

local call = redis.call

local LONGEST_PAUSE = 500

-- One sweep serves the whole fleet.
queue:allow_when_full()
if lifetimes.is_locked(queue, 'swept', LONGEST_PAUSE) then return { 0, {} } end
local pause = math.min(args.pause, LONGEST_PAUSE)
call('SET', queue:key('swept'), 1, 'PX', pause)
if not queue.is_full then call('DEL', queue:key('overdraft')) end

local basics = require('broker.lib.basics')
local leases = require('broker.lib.leases')
local recovery = require('broker.recover.recovery')
local silence = require('broker.recover.silence')

local MAX_ENTRIES = basics.MAX_ENTRIES

require('broker.lib.presence').read_no_payloads()

local records = basics.as_map(call('HGETALL', queue:key('workers')))

-- Every name that may hold expired leases, and whether it is one of our workers.
local function owners()
  local found = {}
  for name in pairs(records) do
    found[name] = true
  end
  for _, row in ipairs(call('XINFO', 'CONSUMERS', queue.stream, queue.group)) do
    local consumer = basics.as_map(row)
    local is_ours = string.sub(consumer.name, 1, 3) == 'wq:'
    if not leases.is_holding(consumer.name) and (is_ours or consumer.pending > 0) then
      found[consumer.name] = is_ours
    end
  end
  return found
end

-- An entry that was delivered before the clock stepped back seems not to age. Restart its timer.
local function restart_future_timers(consumer)
  local entries = {}
  for _, row in ipairs(leases.of(queue, consumer, MAX_ENTRIES)) do
    if row[3] <= 0 then entries[#entries + 1] = row[1] end
  end
  leases.renew(queue, consumer, entries)
end

-- Returns how many entries were moved, the id of one that was parked, and when to look again.
local function recover_expired(owner, is_ours, limit)
  local terms = { visibility = args.visibility }
  if not is_ours then -- it retries by letting go, so nothing crashed
    restart_future_timers(owner)
    return recovery.recover(queue, owner, args.visibility, limit, terms)
  end
  local record = records[owner] and cjson.decode(records[owner])
    or { visibility = args.visibility, seen = 0 }
  local wait = silence.time_left(queue, owner, record, args.watch)
  if not wait or wait > 0 then return 0, nil, wait end
  terms.death = not record.stopping and { kind = 'vanished', max_crashes = args.max_crashes }
  local moved, id = recovery.recover(queue, owner, silence.expired_at_idle(record), limit, terms)
  if recovery.remove_if_empty(queue, owner) and terms.death and record.replica then
    local death = { kind = 'vanished', replica = record.replica, at = record.seen }
    require('broker.recover.deaths').note(queue, owner, death)
  end
  return moved, id
end

local recovered, parked, again_in = 0, {}, math.huge

-- Owner by owner: that honours each one's own timeout, and never walks past waiting retries.
for owner, is_ours in pairs(owners()) do
  if owner ~= args.worker and recovered < MAX_ENTRIES then
    local moved, id, wait = recover_expired(owner, is_ours, MAX_ENTRIES - recovered)
    recovered, again_in = recovered + moved, math.min(again_in, wait or math.huge)
    parked[#parked + 1] = id
  end
end

-- Retries whose due times were deleted or evicted would otherwise wait for ever.
if recovered < MAX_ENTRIES and call('EXISTS', queue:key('retries')) == 0 then
  recovered = recovered + recovery.recover(queue, leases.WAITING, 0, MAX_ENTRIES - recovered, {})
end

again_in = math.max(again_in, pause + 1)
local is_untidy = require('broker.recover.tidying').tidy(queue)
if lifetimes.delete_lapsed(queue) or is_untidy or recovered == MAX_ENTRIES then
  again_in = 0
  call('DEL', queue:key('swept'))
end
if recovered > 0 then require('broker.lib.waking').wake_one(queue) end
return { recovered, parked, again_in < math.huge and again_in }
