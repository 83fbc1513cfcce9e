-- Removes our records of messages that someone else has removed, as a plain consumer does when it
-- finishes one. Each call looks at a sample of each kind.
-- uses: ending

local SAMPLE = 20

local function sample_of(name, size)
  return call('HRANDFIELD', key(name), size or SAMPLE)
end

local function holder_of_entry(entry)
  local row = call('XPENDING', queue.stream, group, entry, entry, 1)[1]
  return row and row[2]
end

local function tidy_notes()
  for _, entry in ipairs(sample_of('notes')) do
    if not holder_of_entry(entry) then remove_note(entry) end
  end
  for _, entry in ipairs(call('ZRANGE', key('failing'), 0, SAMPLE)) do
    if call('HEXISTS', key('notes'), entry) == 0 then call('ZREM', key('failing'), entry) end
  end
  -- An older release removes notes and dead letters without counting their errors' uses down.
  if call('EXISTS', key('notes'), key('dead')) == 0 then call('DEL', key('errors')) end
end

local function tidy_places()
  for _, entry in ipairs(sample_of('places', MAX_ENTRIES)) do
    local holder = holder_of_entry(entry)
    if not holder then
      release_places({ entry })
    elseif IS_HOLDING[holder] and not has_entry(entry) then
      end_message({ entry = entry }, 'vanished')
    elseif IS_HOLDING[holder] then
      suspend_place(entry)
    end
  end
  if call('EXISTS', key('places')) == 0 then call('DEL', key('places:taken')) end
end

local function tidy_keys()
  for _, debounce in ipairs(sample_of('debounce')) do
    local holder = load(key('debounce'), debounce).id
    if not is_alive(holder) then release_debounce(debounce, holder) end
  end
  for _, dedup in ipairs(sample_of('dedup')) do
    local _, claim = holder_of(dedup)
    if claim and claim.keep > 0 then
      claim.seen = now
      save(key('dedup'), dedup, claim)
    end
  end
end

local function tidy()
  for _, entry in ipairs(is_in_use('cancelled') and sample_of('cancelled') or {}) do
    if not has_entry(entry) then end_if_cancelled(entry) end
  end
  tidy_keys()
  tidy_places()
  for _, id in ipairs(sample_of('steps')) do
    if not (is_parked(id) or is_alive(id)) then remove_steps(id) end
  end
  for _, id in ipairs(sample_of('moved')) do
    if not is_alive(id) then end_message({ id = id }, 'vanished') end
  end
  tidy_notes()
end
