-- The periodic search for expired leases, and for records of messages that are gone.
-- It is given the sweeper's `visibility` timeout and `max_crashes`, and the least `pause` between
-- sweeps, since one serves the whole fleet. Returns the fields of `Recovery`, in order.
-- uses: recovery joins tidy memory

local LONGEST_PAUSE, MOST_DISAGREEMENT = 500, 2000

-- For how long the sweeper has `watched` since its last sweep, and has seen Redis's clock `steady`.
local watched, steady = args.watched, args.steady
if now > (args.latest or now) then -- the clock has stepped since the sweeper last read it
  watched, steady = 0, 0
end

-- Every name that may hold expired leases, and whether it is one of our workers.
local function owners()
  local found = {}
  for _, name in ipairs(call('HKEYS', key('workers'))) do
    found[name] = true
  end
  for _, row in ipairs(call('XINFO', 'CONSUMERS', queue.stream, group)) do
    local consumer = as_map(row)
    local is_ours = string.sub(consumer.name, 1, 3) == 'wq:'
    if not IS_HOLDING[consumer.name] and (is_ours or consumer.pending > 0) then
      found[consumer.name] = is_ours
    end
  end
  return found
end

-- How much of a silence is sure to be no step in Redis's clock: all of it if the two hosts' clocks
-- agree with Redis's, and otherwise what this sweeper has seen.
local function confirmed(silence, record)
  if not record.host_time then return silence end -- the first release gives none
  local by_hosts = args.host_time - record.host_time
  local agree = math.abs(by_hosts - silence) <= MOST_DISAGREEMENT
  return math.min(silence, math.max(steady, agree and by_hosts or 0))
end

-- How long until a worker's leases may be taken, or nil while it is renewing.
--
-- After an outage, or a step forward in Redis's clock, every lease looks expired. So time counts
-- only as far as another clock confirms it. A worker must have been `silent_for` its visibility
-- timeout, which is when `lease.lost` turns true. And since it may have had no Redis to talk to,
-- sweepers must have watched it be `missed_for` long enough to renew again.
local function time_left(worker, record)
  local visibility = record.visibility
  if record.seen > now then -- the clock stepped back, so count its silence from now
    record.seen, record.restarted_at = now, now
    save(key('workers'), worker, record)
  end
  local silence = now - record.seen
  if silence < visibility / 2 then return end
  local missed_for, silent_for = 0, 0
  if record.missed_at and record.seen <= record.missed_at then
    local passed = math.max(0, math.min(now - record.missed_at, watched))
    missed_for, silent_for = record.missed_for + passed, (record.silent_for or 0) + passed
  end
  record.missed_at, record.missed_for = now, missed_for
  record.silent_for = math.max(silent_for, confirmed(silence, record))
  save(key('workers'), worker, record)
  local grace = renewal_period(record) + math.min(2000, visibility / 4)
  return math.max(grace - missed_for, visibility - math.min(silence, record.silent_for))
end

-- How idle a silent worker's entry must look to have expired. One that it claimed after its last
-- renewal is younger than its silence, by up to a renewal period.
local function expired_at_idle(record)
  if record.silent_for >= record.visibility + renewal_period(record) then
    return record.restarted_at == record.seen and 0 or record.visibility
  end
  local unconfirmed = now - record.seen - record.silent_for
  return record.visibility + math.max(0, unconfirmed)
end

-- An entry that was delivered before the clock stepped back seems not to age. Restart its timer.
local function restart_future_timers(consumer)
  local entries = {}
  for _, row in ipairs(pending_of(consumer, MAX_ENTRIES)) do
    if row[3] <= 0 then entries[#entries + 1] = row[1] end
  end
  renew(consumer, entries)
end

-- Returns how many entries were moved, the id of one that was parked, and when to look again.
local function recover_expired(owner, is_ours, limit)
  if not is_ours then
    restart_future_timers(owner)
    return recover(owner, args.visibility, limit) -- it retries by letting go, so nothing crashed
  end
  local record = load(key('workers'), owner) or { visibility = args.visibility, seen = 0 }
  local wait = time_left(owner, record)
  if not wait or wait > 0 then return 0, nil, wait end
  local idle = expired_at_idle(record)
  local death = not record.stopping and { kind = 'vanished', max_crashes = args.max_crashes }
  local moved, id = recover(owner, idle, limit, death)
  remove_if_empty(owner)
  return moved, id
end

local is_full = begin_and_ask_if_full()
if is_locked('swept', LONGEST_PAUSE) then return { 0, {} } end
local pause = math.min(args.pause, LONGEST_PAUSE)
call('SET', key('swept'), 1, 'PX', pause)
if not is_full then call('DEL', key('overdraft')) end
read_no_payloads()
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
if recovered < MAX_ENTRIES and call('EXISTS', key('retries')) == 0 then
  recovered = recovered + recover(WAITING, 0, MAX_ENTRIES - recovered)
end
tidy()

again_in = math.max(again_in, pause + 1)
local has_more_lapsed = delete_lapsed()
if sweep_joins() or has_more_lapsed or recovered == MAX_ENTRIES then
  again_in = 0
  call('DEL', key('swept'))
end
if recovered > 0 then wake_all() end
return { recovered, parked, again_in < math.huge and again_in }
