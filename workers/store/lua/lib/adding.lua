-- A new message's way into its queue: deduplication, debouncing, delay and expiry.
-- uses: ending

local function store_delayed(id, fields, due)
  call('HSET', key('delayed:fields'), id, cmsgpack.pack(fields))
  set_due('delayed', id, due)
end

local function expire_from(fields, terms, due)
  local expires_at = terms.expires_at
    or terms.expires_in and math.max(due or now, now) + terms.expires_in
  if expires_at then add_field(fields, EXPIRES, whole(expires_at)) end
  return expires_at
end

-- The id of the message that a new one with this key would duplicate, if any.
local function original_of(dedup)
  local id, claim = holder_of(dedup)
  local late = claim and claim.expires and now > claim.expires and find_message(id)
  if not late or is_bound_to_run(late) then return id end
end

-- Cancel whatever waits under the key. Returns the ids that it `cancelled`, `since` when the burst
-- has lasted, the `arrival` of a message that was ready, and the claim of one that is `running`.
local function replace_debounced(debounce)
  local record, found = load(key('debounce'), debounce) or {}, { cancelled = {} }
  local function cancel(message)
    end_message(message, 'cancelled')
    table.insert(found.cancelled, message.id)
  end
  local successor = record.successor and message_with(record.successor)
  if successor then
    found.since = record.successor.since
    cancel(successor)
  end
  local holder = record.id and message_with(record)
  if not holder then return found end
  if not holder.entry then
    found.since = record.since
    found.arrival = holder.backlog and call('ZSCORE', key('backlog'), holder.id)
  elseif is_leased(holder) then
    found.running = record
    return found
  end
  cancel(holder)
  return found
end

-- Returns the ids of the messages that it replaced.
local function add_debounced(fields, terms)
  local before = replace_debounced(terms.debounce)
  local running, since = before.running, math.min(before.since or now, now)
  local due = terms.delay and math.min(now + terms.delay, since + terms.debounce_max) + 1
    or terms.at
    or now
  -- Microseconds are kept as text, since JSON here keeps only 14 digits.
  local own =
    { id = terms.id, since = since, due = due, enqueued = whole(terms.enqueued or micros) }
  if running then
    running.successor, own.arrival = own, due <= now and whole(next_arrival()) or nil
  end
  expire_from(fields, terms, due)
  own.outline = outline_of(fields)
  save(key('debounce'), terms.debounce, running or own)
  if running or due > now then
    store_delayed(terms.id, fields, running and math.huge or due)
  else
    -- It keeps the place of the one that it replaces, or steady writes could starve it. A
    -- partition's order is that of enqueueing, though.
    store_ready(terms.id, fields, not as_map(fields)[PARTITION] and tonumber(before.arrival) or nil)
  end
  return before.cancelled
end

-- Fail now if `add` would be refused partway.
function require_room(terms)
  require_writable(queue.stream, 'stream')
  if terms.id then require_keys(queue, 'delayed', 'delayed:fields') end
  if terms.backlog then require_partition(partition_named(terms.backlog)) end
  if terms.debounce then require_keys(queue, 'debounce', 'moved', 'notes', 'errors', 'failing') end
  if terms.dedup then
    require_keys(queue, 'dedup', 'moved', 'delayed:fields', 'backlog:fields')
    require_writable(key_for('dedup', terms.dedup), 'string')
  end
end

-- enqueue_once.lua and enqueue_delayed.lua each repeat one path of this, for speed.
local function add_new(fields, terms)
  if terms.dedup then
    local original = original_of(terms.dedup)
    if original then return original end
    add_field(fields, DEDUP, terms.dedup)
  end
  local id, due = terms.id, terms.at or (terms.delay and now + terms.delay + 1)
  local expires = expire_from(fields, terms, due)
  if due and due > now then
    store_delayed(id, fields, due)
  elseif terms.backlog then
    store_ready(id, fields)
  else
    id = append(fields)
  end
  if terms.dedup then
    save(key('dedup'), terms.dedup, { id = id, keep = terms.keep, seen = now, expires = expires })
  end
  return id
end

-- `terms` are those of workers.core.envelope.Terms, with an `id` if it may not enter the stream
-- at once. Returns the message's id.
function add(fields, terms)
  if not terms.debounce then return add_new(fields, terms) end
  add_debounced(fields, terms)
  return terms.id
end
