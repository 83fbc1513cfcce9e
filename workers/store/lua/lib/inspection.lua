-- What an operator is shown of a live message.
-- uses: messages leases errors results

-- A message's state, and its due time if it waits for one. `holder` is nil unless it is pending.
local function state_of(message, holder)
  if holder and not IS_HOLDING[holder] then return 'running' end
  local due = message.delayed and call('ZSCORE', key('delayed'), message.id)
    or holder == WAITING and call('ZSCORE', key('retries'), message.entry)
  return due and tonumber(due) > now and 'delayed' or 'ready', due
end

-- An entry's note, when it last failed, and whether it is failing. An older release's failure is
-- known only by an error that has no cause.
local function failure_of(entry)
  local note = load(key('notes'), entry) or {}
  local failed_at = call('ZSCORE', key('failing'), entry)
  return note, failed_at, (failed_at or (note.error and not note.cause)) and true or false
end

-- Differs after each failure, so that an order can leave out what has failed since it was shown.
local function stamp_of(note, failed_at)
  return (note.failures or 0) .. '@' .. (failed_at or '')
end

-- A row for `Message`, and how many bytes were read for it. `pending` is its row of XPENDING.
-- The payload is cut to `args.longest`. Most messages have never run, so their row is short.
local function describe(message, pending)
  local map, holder = message.map, pending and pending[2]
  local data, others, bytes = map.data or '', {}, 0
  for name, value in pairs(map) do
    if name ~= 'data' then add_field(others, name, value) end
    bytes = bytes + #name + #value
  end
  local state, due = state_of(message, holder)
  -- An entry's id begins with the millisecond in which it was added.
  local queued_at = message.entry and string.match(message.entry, '^%d+')
    or message.backlog and (call('ZSCORE', key('backlog'), message.id) or 0) / 1000
  local row = {
    message.id,
    queued_at or false,
    state,
    due ~= 'inf' and due or false,
    args.longest and string.sub(data, 1, args.longest) or data,
    #data,
    task_in(data) or false,
    others,
  }
  if not pending then return row, bytes end

  local note, failed_at, is_failing = failure_of(message.entry)
  row[9] = cjson.encode({
    failing = is_failing,
    failures = note.failures,
    error = note.error and whole_error(note.error),
    cause = note.cause,
    reason = note.invalid,
    failed_at = failed_at or nil,
    crashes = #(note.killed or {}) + #(note.suspected or {}),
    deliveries = pending[4],
    progress = note.progress,
    owner = state == 'running' and holder or nil,
    cancelled = is_cancelled(message.entry),
    stamp = stamp_of(note, failed_at),
  })
  return row, bytes + #row[9]
end

local has_group
local function pending_between(from, to, count)
  if has_group == nil then has_group = describe_group() ~= nil end
  return has_group and call('XPENDING', queue.stream, group, from, to, count) or {}
end
