-- The periodic search for expired leases, and for records of messages that are gone.
-- uses: recovery

local TIDY_SAMPLE = 20

-- Every name that may hold expired leases, and whether it is one of our workers.
local function owners()
  local found = {}
  for _, name in ipairs(call('HKEYS', key('workers'))) do found[name] = true end
  for _, row in ipairs(call('XINFO', 'CONSUMERS', queue.stream, group)) do
    local consumer = as_map(row)
    local is_ours = string.sub(consumer.name, 1, 3) == 'wq:'
    if not IS_HOLDING[consumer.name] and (is_ours or consumer.pending > 0) then
      found[consumer.name] = is_ours
    end
  end
  return found
end

-- A plain consumer that finishes a message leaves our records of it behind.
local function tidy()
  for _, entry in ipairs(call('HRANDFIELD', key('notes'), TIDY_SAMPLE)) do
    if #call('XPENDING', queue.stream, group, entry, entry, 1) == 0 then
      call('HDEL', key('notes'), entry)
    end
  end
  for _, dedup in ipairs(call('HRANDFIELD', key('dedup'), TIDY_SAMPLE)) do
    local _, claim = holder_of(dedup)
    if claim and claim.keep > 0 then
      claim.seen = now
      save(key('dedup'), dedup, claim)
    end
  end
  for _, id in ipairs(call('HRANDFIELD', key('moved'), TIDY_SAMPLE)) do
    if not is_alive(id) then end_message({id = id}, 'vanished') end
  end
end

-- terms: the sweeper's `visibility` timeout and `max_crashes`, and the least `pause` between
-- sweeps, since one serves the whole fleet. Returns the fields of `Recovery`, in order.
local function sweep(sweeper, terms)
  if not call('SET', key('swept'), 1, 'NX', 'PX', terms.pause) then return {0, 0, {}} end
  local recovered, parked = 0, {}

  -- Owner by owner: that honours each one's own timeout, and never walks past waiting retries.
  for owner, is_ours in pairs(owners()) do
    if owner ~= sweeper and recovered < MAX_ENTRIES then
      local record = is_ours and load(key('workers'), owner) or {seen = 0}
      local visibility = record.visibility or terms.visibility
      -- A plain consumer retries by letting go, and a deploy is no message's fault.
      local max_crashes = is_ours and not record.stopping and terms.max_crashes
      local moved, id = recover(owner, visibility, MAX_ENTRIES - recovered, max_crashes)
      recovered = recovered + moved
      parked[#parked + 1] = id
      if is_ours and now - record.seen > visibility then remove_if_empty(owner) end
    end
  end

  -- Retries whose due times were deleted or evicted would otherwise wait for ever.
  if recovered < MAX_ENTRIES and call('EXISTS', key('retries')) == 0 then
    recovered = recovered + recover(WAITING, 0, MAX_ENTRIES - recovered)
  end
  tidy()

  local more = recovered == MAX_ENTRIES
  if more then call('DEL', key('swept')) end
  if recovered > 0 then wake_all() end
  return {recovered, more and 1 or 0, parked}
end
