-- Carry out an operator's `action` on the live messages `ids`. One that is running stays as it is,
-- and so does one that has failed since it had its stamp in `stamps`.
-- Returns how many it got through, and the id and outcome of each.
-- uses: adding inspection

local actions = {}

function actions.run(message)
  local state, due = state_of(message, message.holder)
  if due == 'inf' then return 'successor' end
  if state ~= 'delayed' then return end
  set_due(message.delayed and 'delayed' or 'retries', message.entry or message.id, now)
end

function actions.park(message)
  local entry, note = message.entry, message.note
  note.parked_by = note.invalid or (message.is_failing and note.cause) or nil
  local _, due = state_of(message, message.holder)
  -- A back-off goes with the failures.
  if not (message.is_failing or note.is_held_back) then message.due = tonumber(due) end
  local pending = entry and pending_between(entry, entry, 1)[1]
  park_message(message, pending and pending[4] or 0, note, 'an operator parked it')
end

function actions.delete(message)
  end_message(message, 'cancelled')
end

local function act_on(id)
  local message, failed_at = find_message(id)
  if not message then return 'gone' end
  message.note = {}
  if message.entry then
    message.holder, message.group = owner_of(message.entry)
    message.note, failed_at, message.is_failing = failure_of(message.entry)
  end
  if message.holder and not IS_HOLDING[message.holder] then return 'running' end
  local stamp = args.stamps and args.stamps[id]
  if stamp and stamp ~= stamp_of(message.note, failed_at) then return 'changed' end
  return actions[args.action](message) or 'done'
end

-- These orders are how an operator empties a full server.
allow_when_full()
local outcomes = {}
for at, id in ipairs(args.ids) do
  local refusal, outcome = refusal_of(act_on, id)
  -- What has been done is reported first. The next call then meets the refusal again.
  if refusal and at == 1 then error(refusal, 0) end
  if refusal then break end
  outcomes[at] = { id, outcome }
  if has_read_enough() then break end
end
return { #outcomes, outcomes }
