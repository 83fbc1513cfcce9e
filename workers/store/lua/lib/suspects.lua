-- A poll's part in running suspects alone. A worker gives `alone_for` once it has its replica's
-- answer: for how long nothing else will run there, which is 0 if others did not finish in time.
-- uses: claims crashes

local LOCK_MILLIS, SUSPECTS_LOOKED_AT = 3000, 50

local function is_another_workers(lock)
  return is_locked(lock, LOCK_MILLIS) and call('GET', key(lock)) ~= worker
end

local function take_lock(lock)
  return not is_another_workers(lock) and call('SET', key(lock), worker, 'PX', LOCK_MILLIS)
end

-- Of those that may run now, the one that began last before, and its terms. Only one replica at a
-- time empties itself.
local function next_suspect()
  local may_have_replica = args.alone_for or not is_another_workers('clearing')
  local best, its_terms
  for _, row in ipairs(pending_of(SUSPECTS, SUSPECTS_LOOKED_AT)) do
    local terms = terms_in(note_of(row[1]) or {})
    local may_run = now >= (terms.not_before or 0) and (may_have_replica or not terms.wait)
    if may_run and (not best or (terms.last_began or 0) > (its_terms.last_began or 0)) then
      best, its_terms = row, terms
    end
  end
  return best, its_terms
end

-- A suspect must run in an empty worker, and one busy worker stops claiming to become that. Returns
-- the poll's state if it is to claim nothing else, and the terms on which it needs its replica.
local function take_suspect()
  local row, terms = next_suspect()
  if not row then return end
  if args.holding > 0 then return take_lock('making-room') and 'making_room' end
  call('DEL', key('making-room'))
  if terms.wait and not args.alone_for then
    take_lock('clearing')
    return 'clearing', { terms.wait, terms.keep }
  end
  if terms.wait then call('DEL', key('clearing')) end
  local entry, count = row[1], row[4]
  take(entry, count)
  if claimed > 0 then open_trial(entry, worker, count + 1) end
  if claimed_bytes > DANGEROUS_BYTES then begin_trial(entry, worker, count + 1, args.alone_for) end
  return 'alone'
end
