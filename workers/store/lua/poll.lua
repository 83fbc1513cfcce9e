-- A worker's poll: move what is due, apply the limits, and claim what is next.
-- `LeaseStore.poll` describes the arguments. Returns the fields of `Poll`, in order.
-- uses: sweep

local READ_STEP = 16

local worker = args.worker
local claimed, bytes = {}, 0
local counts, pending
local room = math.min(args.want, MAX_ENTRIES)
local room_for_new = room
local next_poll = math.huge

local function register()
  if call('HEXISTS', key('workers'), worker) == 0 then publish(worker, args.record) end
  local stream = wake_stream(worker)
  call('DEL', stream)
  call('XGROUP', 'CREATE', stream, group, 0, 'MKSTREAM')
  call('PEXPIRE', stream, 60000)
end

local function due_on(name, limit)
  return call('ZRANGEBYSCORE', key(name), '-inf', now, 'LIMIT', 0, limit)
end

local function enqueue_delayed()
  local moved = 0
  require_keys(queue, 'delayed', 'delayed:fields')
  for _, id in ipairs(due_on('delayed', MAX_ENTRIES)) do
    local packed = call('HGET', key('delayed:fields'), id)
    if packed then append_as(id, cmsgpack.unpack(packed)) end
    remove_delayed(id)
    moved = moved + #(packed or '')
    if moved > MAX_BYTES then break end
  end
  next_poll = earliest(key('delayed')) or next_poll
end

-- Places are counted from the pending lists themselves, so that a crash cannot leak one.
local function apply_max_running()
  local on_hold = counts[WAITING] + counts[RETURNED] + counts[SUSPECTS]
  local free = args.max_running - (pending - on_hold)
  for _, stream in ipairs(args.also_running) do
    -- The work goes on in another queue, and may have begun even if its message was put back.
    free = free - call('XLEN', stream)
    room_for_new = math.min(room_for_new, free - on_hold)
  end
  room = math.min(room, free)
end

-- The list holds the time of each start within the last interval, the oldest first.
local function apply_rate()
  local starts, expired = key('starts'), 0
  local oldest = call('LRANGE', starts, 0, MAX_ENTRIES)
  while oldest[expired + 1] and oldest[expired + 1] + args.interval < now do expired = expired + 1 end
  for at = #oldest, expired + 1, -1 do -- starts from before the clock stepped back count from now
    if tonumber(oldest[at]) > now then call('LSET', starts, at - 1, now) end
  end
  call('LTRIM', starts, expired, -1)
  room = math.min(room, args.rate - call('LLEN', starts))
end

local function record_starts()
  local starts = key('starts')
  for _ = 1, #claimed do call('RPUSH', starts, now) end
  if #claimed > 0 then call('PEXPIRE', starts, args.interval + 1) end
  if call('LLEN', starts) >= args.rate then
    next_poll = math.min(next_poll, call('LINDEX', starts, 0) + args.interval + 1)
  end
end

local function left()
  return bytes < MAX_BYTES and room - #claimed or 0
end

local function take(entry, count)
  if end_if_cancelled(entry) then return end -- an older release has put it back
  local found = call('XCLAIM', queue.stream, group, worker, 0, entry, 'RETRYCOUNT', count + 1)[1]
  if not found then return end_message({entry = entry}, 'vanished') end
  claimed[#claimed + 1] = {entry, found[2], count + 1, call('HGET', key('notes'), entry)}
  bytes = bytes + size_of(found[2])
end

local function take_from(holder, limit)
  if limit <= 0 or counts[holder] == 0 then return end
  for _, row in ipairs(pending_of(holder, limit)) do
    if left() <= 0 then return end
    take(row[1], row[4])
    counts[holder] = counts[holder] - 1
  end
end

local function take_retries()
  if left() <= 0 then return end
  for _, entry in ipairs(due_on('retries', left())) do
    if left() <= 0 then return end
    local row = pending_of(WAITING, 1, entry, entry)[1] -- unless a plain consumer took it
    if row then take(entry, row[4]) end
    call('ZREM', key('retries'), entry)
  end
end

-- Sizes are known only once read, so it reads in small steps, and puts back what does not fit.
local function take_new()
  local wanted = math.min(left(), room_for_new)
  while wanted > 0 and left() > 0 do
    local step = math.min(wanted, READ_STEP)
    local read = call('XREADGROUP', 'GROUP', group, worker, 'COUNT', step,
      'STREAMS', queue.stream, '>')
    local entries = read and read[1][2] or {}
    for _, found in ipairs(entries) do
      if left() > 0 then
        claimed[#claimed + 1] = {found[1], found[2], 1, false}
        bytes = bytes + size_of(found[2])
      else
        put_back(found[1], 0)
        counts[RETURNED] = counts[RETURNED] + 1
      end
    end
    wanted = #entries == step and wanted - step or 0
  end
end

-- A suspect must run in an empty worker. One busy worker stops claiming to become that.
local function take_suspect()
  if args.holding == 0 then
    take_from(SUSPECTS, 1)
    call('DEL', key('making-room'))
    next_poll = now
    return 'alone'
  end
  if is_locked('making-room', 3000) and call('GET', key('making-room')) ~= worker then return end
  call('SET', key('making-room'), worker, 'PX', 3000)
  return 'making_room'
end

local function claim()
  if call('EXISTS', key('paused')) == 1 then return 'paused' end
  if room == 0 then return 'open' end
  if args.max_running then apply_max_running() end
  if args.rate then apply_rate() end
  if room <= 0 then return 'limited' end

  local state = counts[SUSPECTS] > 0 and take_suspect()
  if state then return state end

  -- What was put back is older than all else. Retries and new messages then take turns.
  take_from(RETURNED, left())
  if args.retries_first then take_retries() end
  take_new()
  if not args.retries_first then take_retries() end

  next_poll = math.min(next_poll, earliest(key('retries')) or math.huge)
  if counts[RETURNED] > 0 then next_poll = now end
  return room_for_new <= 0 and #claimed == 0 and 'limited' or 'open'
end

allow_when_full()
local swept = args.sweep and sweep(worker, args.sweep)
counts, pending = pending_counts()
register()
enqueue_delayed()
local state = claim()
if args.rate and state ~= 'paused' then record_starts() end

return {
  state,
  claimed,
  now,
  next_poll < math.huge and math.max(0, next_poll - now),
  counts[worker],
  args.peeks and describe_group()['last-delivered-id'] or false,
  swept or false,
}
