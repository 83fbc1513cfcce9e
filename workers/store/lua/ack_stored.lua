-- Acknowledge a batch of messages that have something stored beside them, of the common kinds.
-- ARGV[2] has the columns of `in_columns` in store/acking.py. Then come the results, if any message
-- keeps one, and then the follow-ups' fields. It returns what `ack` does, and also leaves for
-- `settle` all that Redis refuses, since that script finds out whose refusal it is.
-- uses: ending

local batch = cjson.decode(ARGV[2])
local entries, counts, ids = batch.entries, batch.counts or {}, batch.ids or {}
local refused, left, is_ending = {}, {}, {}

local function id_at(at)
  return ids[at] ~= '' and ids[at] or entries[at]
end

local function writer_for(kind, note)
  local task, keep = unpack(batch.keeps[kind])
  return keep > 0 and final_state_writer(keep, 'succeeded', task, note)
end

local function store_results()
  local writers, sent, results = {}, ARGV, key('result:')
  for kind = 1, #batch.keeps do
    writers[kind] = writer_for(kind)
  end
  for at, kind in ipairs(batch.kinds) do
    local entry, id, store = entries[at], ids[at], is_ending[at] and writers[kind]
    if store then
      local note = batch.counts and note_of(entry)
      if note then store = writer_for(kind, note) end
      store(id and id ~= '' and key_for('result', id) or results .. entry, sent[2 + at])
    end
  end
end

local function end_dedups()
  for at, claim in ipairs(call('HMGET', key('dedup'), unpack(batch.dedups))) do
    claim = claim and is_ending[at] and cjson.decode(claim)
    if claim and claim.id == id_at(at) then end_dedup(batch.dedups[at], claim, now) end
  end
end

-- All that may be refused comes before the follow-ups, and does no harm if `settle` repeats it.
local function prepare()
  require_keys_of_endings({})
  for at = 2, #batch.follow_ups, 3 do
    require_writable(batch.follow_ups[at], 'stream')
  end
  if batch.keeps then store_results() end
  if batch.dedups then in_bulk(end_dedups) end
  -- A first delivery has a note only if it reported progress, and is then not sent here.
  if not (batch.counts or is_in_use('steps') or is_in_use('waiters')) then return end
  for at, entry in ipairs(entries) do
    if is_ending[at] then
      release_id(id_at(at), 'acked')
      remove_note(entry)
    end
  end
end

local function add_follow_ups()
  local listed, last = batch.follow_ups, 2 + #(batch.kinds or {})
  for at = 1, #listed, 3 do
    local parent, first = listed[at], last + 1
    last = last + listed[at + 2]
    local added = is_ending[parent]
      and redis.pcall('XADD', listed[at + 1], '*', unpack(ARGV, first, last))
    if type(added) == 'table' then
      is_ending[parent], left[#left + 1] = false, entries[parent]
    end
  end
end

local function end_all()
  local ended, moved = entries, ids
  if #refused + #left > 0 then
    ended, moved = {}, {}
    for at, entry in ipairs(entries) do
      if is_ending[at] then
        ended[#ended + 1], moved[#moved + 1] = entry, ids[at]
      end
    end
  end
  if #ended == 0 then return end
  remove_entries(ended, moved)
  count_outcome('processed', #ended)
end

allow_when_full()
local held = counts_held_by(args.worker, entries[1], #entries)
local any_cancelled = is_in_use('cancelled')
for at = 1, #entries do
  local entry = entries[at]
  is_ending[at] = false
  if held[entry] ~= (counts[at] or 1) then
    refused[#refused + 1] = entry
    uncount_crash(args.worker, entry)
  elseif any_cancelled and is_cancelled(entry) then
    left[#left + 1] = entry
  else
    is_ending[at] = true
  end
end
if refusal_of(prepare) then return { {}, entries, 0 } end
add_follow_ups()
end_all()
return { refused, left, needs_poll() and 1 or 0 }
