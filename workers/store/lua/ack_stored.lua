-- Acknowledge a batch of messages that have something stored beside them, of the common kinds.
-- ARGV[2] has the columns of `in_columns` in store/acking.py. Then come the results, if any message
-- keeps one, and then the follow-ups' fields. It returns what `ack` does, and also leaves for
-- `settle` all that Redis refuses, since that script finds out whose refusal it is, and all that
-- may need room on a full server.
-- uses: ending memory

local batch = cjson.decode(ARGV[2])
local entries, ids = batch.entries, batch.ids or {}
local left, stays = {}, {}

local function leave(entry)
  left[#left + 1], stays[entry] = entry, true
end

local function id_at(at)
  return ids[at] ~= '' and ids[at] or entries[at]
end

local function writer_for(kind, note)
  local task, keep = unpack(batch.keeps[kind])
  return keep > 0 and final_state_writer(keep, 'succeeded', task, note)
end

local function store_results()
  local writers, kinds, sent, results = {}, batch.kinds, ARGV, key('result:')
  for kind = 1, #batch.keeps do
    writers[kind] = writer_for(kind)
  end
  for at = 1, #entries do
    local entry, id, store = entries[at], ids[at], writers[kinds[at]]
    if store and not stays[entry] then
      local note = batch.counts and note_of(entry)
      if note then store = writer_for(kinds[at], note) end
      store(id and id ~= '' and key_for('result', id) or results .. entry, sent[2 + at])
    end
  end
end

local function end_dedups()
  for at, claim in ipairs(call('HMGET', key('dedup'), unpack(batch.dedups))) do
    claim = claim and not stays[entries[at]] and cjson.decode(claim)
    if claim and claim.id == id_at(at) then end_dedup(batch.dedups[at], claim, now) end
  end
end

-- All that may be refused comes before the follow-ups, and does no harm if `settle` repeats it.
local function prepare()
  require_keys_of_endings({})
  if is_in_use('steps') then require_keys(queue, 'steps') end
  for at = 2, #batch.follow_ups, 3 do
    require_writable(batch.follow_ups[at], 'stream')
  end
  if batch.keeps then store_results() end
  if batch.dedups then in_bulk(end_dedups) end
end

-- After the follow-ups, since a message whose follow-up is refused keeps its failures and steps.
local function release_records()
  -- A first delivery has a note only if it reported progress, and is then not sent here.
  if not (batch.counts or is_in_use('steps') or is_in_use('waiters')) then return end
  for at, entry in ipairs(entries) do
    if not stays[entry] then
      release_id(id_at(at), 'acked')
      remove_note(entry)
    end
  end
end

local function add_follow_ups()
  local listed, last = batch.follow_ups, 2 + #(batch.kinds or {})
  for at = 1, #listed, 3 do
    local parent, first = entries[listed[at]], last + 1
    last = last + listed[at + 2]
    local added = not stays[parent]
      and redis.pcall('XADD', listed[at + 1], '*', unpack(ARGV, first, last))
    if type(added) == 'table' then leave(parent) end
  end
end

local function end_all()
  local ended, moved = entries, ids
  if next(stays) then
    ended, moved = {}, {}
    for at, entry in ipairs(entries) do
      if not stays[entry] then
        ended[#ended + 1], moved[#moved + 1] = entry, ids[at]
      end
    end
  end
  if #ended == 0 then return end
  remove_entries(ended, moved)
  count_outcome('processed', #ended)
end

if begin_and_ask_if_full() and (batch.keeps or #batch.follow_ups > 0) then
  return { {}, entries, 0 }
end
local owned, refused = split_by_ownership(args.worker, entries, batch.counts)
for _, entry in ipairs(refused) do
  stays[entry] = true
end
for at = 1, is_in_use('cancelled') and #owned or 0 do
  if is_cancelled(owned[at]) then leave(owned[at]) end
end
if refusal_of(prepare) then return { {}, entries, 0 } end
add_follow_ups()
release_records()
end_all()
return { refused, left, needs_poll() and 1 or 0 }
