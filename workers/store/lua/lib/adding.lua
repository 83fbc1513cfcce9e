-- A new message's way into its queue: deduplication, debouncing, delay and expiry.
-- uses: ending

local function store_delayed(id, fields, due)
  call('HSET', key('delayed:fields'), id, cmsgpack.pack(fields))
  set_due('delayed', id, due)
end

local function expire_from(fields, terms, due)
  local expires_at = terms.expires_at
    or terms.expires_in and math.max(due or now, now) + terms.expires_in
  if expires_at then add_field(fields, EXPIRES, string.format('%.0f', expires_at)) end
  return expires_at
end

-- The id of the message that a new one with this key would duplicate, if any.
local function original_of(dedup)
  local id, claim = holder_of(dedup)
  -- An expired message is dropped only when its turn comes, and must not stand for a new one.
  local expired = claim and claim.expires and now > claim.expires and find_message(id)
  if not expired or is_leased(expired) then return id end
end

-- Cancel whatever waits under the key. Returns when the burst began, the arrival of a message
-- that was ready, and the id of one that is leased and so cannot be replaced.
local function replace_debounced(debounce)
  local record = load(key('debounce'), debounce) or {}
  local since, arrival
  local successor = record.successor and find_message(record.successor.id)
  if successor then
    since = record.successor.since
    end_message(successor, 'cancelled')
  end
  local holder = record.id and find_message(record.id)
  if not holder then return since end
  if not holder.entry then
    since, arrival = record.since, holder.backlog and call('ZSCORE', key('backlog'), holder.id)
  elseif is_leased(holder) then
    return since, nil, holder.id
  end
  end_message(holder, 'cancelled')
  return since, arrival
end

local function add_debounced(fields, terms)
  local since, arrival, running = replace_debounced(terms.debounce)
  since = math.min(since or now, now)
  local due = terms.delay and math.min(now + terms.delay, since + terms.debounce_max) + 1 or now
  local own = { id = terms.id, since = since, due = due }
  -- As text, since JSON here keeps only 14 digits.
  own.arrival = running and due <= now and string.format('%.0f', next_arrival()) or nil
  expire_from(fields, terms, due)
  save(key('debounce'), terms.debounce, running and { id = running, successor = own } or own)
  if running or due > now then
    return store_delayed(terms.id, fields, running and math.huge or due)
  end
  -- It keeps the place of the one that it replaces, or steady writes could starve it. A partition's
  -- order is that of enqueueing, though.
  store_ready(terms.id, fields, not as_map(fields)[PARTITION] and tonumber(arrival) or nil)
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
    id = call('XADD', queue.stream, '*', unpack(fields))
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
