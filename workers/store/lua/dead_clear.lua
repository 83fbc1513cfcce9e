-- Send dead letters back, or delete them, as `action` says: those of `ids`, or else the oldest
-- that were parked by the `cutoff`. One whose score is not as in `stamps` was parked anew,
-- and stays.
-- Returns how many it got through, and the id and outcome of each.
-- uses: adding

local RESET = { [ID] = true, [DELIVERED] = true, [DEDUP] = true, [EXPIRES] = true }
local actions = {}

local function fields_of(id)
  return cmsgpack.unpack(call('HGET', key('dead:fields'), id))
end

-- The message keeps its id and its deliveries. Its failures, dedup key and expiry end with parking.
function actions.retry(id)
  local stored = fields_of(id)
  local fields, debounce = without_fields(stored, RESET), as_map(stored)[DEBOUNCE]
  local holder = debounce and load(key('debounce'), debounce)
  if holder and is_alive(holder.id) then return actions.purge(id) end -- that one is newer
  add_field(
    fields,
    DELIVERED,
    tostring(cmsgpack.unpack(call('HGET', key('dead:notes'), id)).delivery)
  )
  store_ready(id, fields)
  if debounce then save(key('debounce'), debounce, { id = id, since = now }) end
  remove_dead(id)
  local job = job_carried_by(id, as_map(stored))
  if job then job:reopen() end
end

function actions.purge(id)
  local note = cmsgpack.unpack(call('HGET', key('dead:notes'), id))
  local message = message_of(fields_of(id))
  message.id, message.dead, message.note, message.keep = id, true, note, note.keep
  end_message(message, 'cancelled')
end

-- Purging frees memory, so it must work on a full server.
if args.action == 'purge' then allow_when_full() end
require_keys(queue, 'dead', 'dead:fields', 'dead:notes', 'errors')
local ids = args.ids or call('ZRANGEBYSCORE', key('dead'), '-inf', args.cutoff, 'LIMIT', 0, 100)
local outcomes, bytes = {}, 0
for at, id in ipairs(ids) do
  local size, stamp = call('HSTRLEN', key('dead:fields'), id), args.stamps and args.stamps[id]
  local outcome = size > 0 and 'done' or 'gone'
  if size > 0 and stamp and stamp ~= call('ZSCORE', key('dead'), id) then
    outcome = 'changed'
  else
    local refusal = refusal_of(size > 0 and actions[args.action] or remove_dead, id)
    -- What has been done is reported first. The next call then meets the refusal again.
    if refusal and at == 1 then error(refusal, 0) end
    if refusal then break end
  end
  outcomes[at], bytes = { id, outcome }, bytes + size
  if bytes > MAX_BYTES then break end
end
return { #outcomes, outcomes }
