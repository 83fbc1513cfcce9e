-- A worker's poll: move what is due, apply the limits, and claim what is next.
-- `LeaseStore.polling` describes the arguments. Returns the claims' details, and then the fields of
-- `Poll`, in order.
-- uses: admission suspects

local counts, pending
local room_for_new = room
local next_poll = math.huge
local rate_reopens_in, needs_replica

local function poll_by(moment)
  next_poll = math.min(next_poll, moment or math.huge)
end

local function register()
  if call('HEXISTS', key('workers'), worker) == 0 then publish(worker, args.record) end
  local stream = wake_stream(worker)
  call('DEL', stream)
  call('XGROUP', 'CREATE', stream, group, 0, 'MKSTREAM')
  if not may_evict() then call('PEXPIRE', stream, 60000) end -- a sweep removes it all the same
end

local function enqueue_delayed(due)
  require_keys(queue, 'delayed', 'delayed:fields')
  local moved, read = 0, reader_of('delayed:fields', due)
  for at, id in ipairs(due) do
    local packed = read(at)
    if packed then store_ready(id, cmsgpack.unpack(packed)) end
    remove_delayed(id)
    moved = moved + #(packed or '')
    if moved > MAX_BYTES then break end
  end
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

local function take_from(holder, limit)
  if limit <= 0 or counts[holder] == 0 then return end
  for _, row in ipairs(pending_of(holder, limit)) do
    if room_left() <= 0 then break end
    take(row[1], row[4])
  end
end

local function take_retries()
  local due = room_left() > 0 and due_in('retries', room_left()) or {}
  local held = #due > 0 and counts_held_by(WAITING, pending_of(WAITING, #due, due[1]))
  for _, entry in ipairs(due) do
    if room_left() <= 0 then break end
    local note = limits and held[entry] and note_of(entry)
    if note and note.isolate then -- a suspect that its partition held back must still run alone
      call('ZREM', key('retries'), entry)
      put_back(entry, held[entry], note)
      poll_by(now)
    elseif held[entry] then
      take(entry, held[entry])
    else
      call('ZREM', key('retries'), entry) -- a plain consumer took it
    end
  end
end

local function claim()
  if call('EXISTS', key('paused')) == 1 then return 'paused' end
  if room == 0 then return 'open' end
  if args.max_running then apply_max_running() end
  if args.rate and room > 0 then
    -- One more than there is room for, to learn whether the next poll has to wait.
    starts, rate_reopens_in = plan_starts(key('starts'), args.rate, args.rate.spare + room + 1)
    room = math.min(room, #starts - args.rate.spare)
  end
  if room <= 0 then return 'limited' end

  if counts[SUSPECTS] > 0 then
    local state, terms = take_suspect()
    needs_replica = terms
    if state and state ~= 'making_room' then poll_by(terms and now + 50 or now) end
    if state then return state end
  end

  -- What was put back is older than all else. Retries and new messages then take turns.
  take_from(RETURNED, room_left())
  local any_returned = counts[RETURNED] > claimed
  if args.retries_first then take_retries() end
  take_new(room_for_new)
  if not args.retries_first then take_retries() end

  poll_by(earliest(key('retries')))
  poll_by(earliest(key('blocked')))
  local has_more = any_returned or claimed_bytes >= MAX_BYTES or steps_left <= 0
  if has_more or (room_for_new > 0 and needs_poll()) then poll_by(now) end
  return room_for_new <= 0 and claimed == 0 and 'limited' or 'open'
end

allow_when_full()
counts, pending = pending_counts()
local due = due_in('delayed', MAX_ENTRIES)
if #due > 0 then in_bulk(enqueue_delayed, due) end
local state = claim()
local limit = state == 'limited' and 'max_running'
poll_by(earliest(key('delayed')))
register() -- last, since this poll has dealt with whatever woke the worker during it
if args.rate then
  local used = math.min(#starts, args.rate.spare + claimed)
  if rate_reopens_in and used == #starts then
    limit, next_poll = 'rate', now + math.ceil(rate_reopens_in)
    if state == 'open' then state = 'limited' end
  end
  starts = { unpack(starts, 1, used) }
  record_starts(key('starts'), args.rate, starts)
end

return {
  details,
  state,
  all_fields,
  micros,
  next_poll < math.huge and math.max(0, next_poll - now),
  counts[worker],
  args.peeks and describe_group()['last-delivered-id'] or false,
  ended,
  limit,
  starts,
  needs_replica or false,
}
