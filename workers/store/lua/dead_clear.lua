-- Send dead letters back, or delete them, as `action` says: those of `ids`, or else the oldest
-- that were parked by the `cutoff`. One whose score is not as in `stamps` was parked anew,
-- and stays.
-- Returns how many it got through, and the id and outcome of each. With a debounced message that is
-- back go the ids of those that it replaced.
-- uses: adding

local RESET = { [ID] = true, [DELIVERED] = true, [DEDUP] = true, [EXPIRES] = true }
local actions = {}

local function letter_of(id)
  local message = message_of(cmsgpack.unpack(call('HGET', key('dead:fields'), id)))
  local note = cmsgpack.unpack(call('HGET', key('dead:notes'), id))
  message.id, message.dead, message.note, message.keep = id, true, note, note.keep
  return message
end

function actions.purge(letter)
  end_message(letter, 'cancelled')
  return { letter.id, 'done' }
end

-- The message keeps its id, its deliveries and its due time. Its failures, dedup key and expiry end
-- with parking.
function actions.retry(letter)
  local id, note, debounce = letter.id, letter.note, letter.debounce
  local enqueued = tonumber(note.enqueued) or note.parked_at * 1000
  if debounce and has_newer(debounce, enqueued) then
    actions.purge(letter)
    return { id, 'dropped' }
  end
  local fields, due = without_fields(letter.fields, RESET), (note.due or 0) > now and note.due
  add_field(fields, DELIVERED, whole(note.delivery))
  local replaced
  if debounce then
    local terms = { id = id, debounce = debounce, at = due, enqueued = enqueued }
    terms.backlog = letter.map[PARTITION] or NO_PARTITION
    require_room(terms)
    replaced = add_debounced(fields, terms)
  elseif due then
    require_room({ id = id })
    store_delayed(id, fields, due)
  else
    store_ready(id, fields)
  end
  remove_dead(id)
  local job = job_carried_by(id, letter.map)
  if job then job:reopen() end
  return { id, 'done', replaced }
end

local function act_on(id, size)
  local stamp = args.stamps and args.stamps[id]
  if size == 0 then
    remove_dead(id)
    return { id, 'gone' }
  end
  if stamp and stamp ~= call('ZSCORE', key('dead'), id) then return { id, 'changed' } end
  return actions[args.action](letter_of(id))
end

-- Either frees memory, so it must work on a full server.
allow_when_full()
require_keys(queue, 'dead', 'dead:fields', 'dead:notes', 'errors')
local ids = args.ids or call('ZRANGEBYSCORE', key('dead'), '-inf', args.cutoff, 'LIMIT', 0, 100)
local outcomes, bytes = {}, 0
for at, id in ipairs(ids) do
  local size = call('HSTRLEN', key('dead:fields'), id)
  local refusal, outcome = refusal_of(act_on, id, size)
  -- What has been done is reported first. The next call then meets the refusal again.
  if refusal and at == 1 then error(refusal, 0) end
  if refusal then break end
  outcomes[at], bytes = outcome, bytes + size
  if bytes > MAX_BYTES then break end
end
return { #outcomes, outcomes }
