-- Which message killed a worker. Each that it held is suspected, and runs with less and less
-- company until it finishes or there is a death that nothing else can explain.
--
-- A note lists the workers that the message has `killed`, and those it is only `suspected` of.
-- It also has the last few `replicas` that vanished with it. Once it must run alone, the note's
-- `isolate` has the terms:
--   `trial`         its run alone: the `worker`, the delivery `count`, when it `began`, and until
--                   when it `has_replica` to itself
--   `wait`, `keep`  if it needs a whole replica, how long to wait for that and to keep it
--   `tries`         how often that has proved nothing
--   `last_began`, `not_before`  when its last run alone began, and when the next may

local basics = require('broker.lib.basics')
local fields = require('broker.lib.fields')
local hooks = require('broker.lib.hooks')
local leases = require('broker.lib.leases')
local lifetimes = require('broker.lib.lifetimes')
local messages = require('broker.lib.messages')
local notes = require('broker.lib.notes')
local now = require('broker.lib.clock').now
local parking = require('broker.settle.parking')

local call = redis.call

-- To read a message of this size may be what kills a worker, before any handler sees it.
local crashes = { DANGEROUS_BYTES = 16777216 }

-- A neighbour that never ends must not keep a message from being parked for ever.
local MOST_TRIES = 5
local KEEP_SOLVED, REPLICAS_NOTED = 3600000, 10

-- Earlier releases stored only `true`.
function crashes.terms_in(note)
  return type(note.isolate) == 'table' and note.isolate or {}
end

-- A worker whose record is lost is taken to have had the default.
function crashes.renewal_period(record)
  return record.renewal or math.min(5000, record.visibility / 4)
end

local function replica_of(worker)
  return string.match(worker, '^(.*):') or worker
end

-- A worker that is back had only been frozen or cut off, whether or not it knew of its claim.
local function unexplained(queue, note)
  local deaths, solved = {}, queue:key('solved:')
  for _, worker in ipairs(note.suspected or {}) do
    local is_solved = call('EXISTS', solved .. worker, solved .. replica_of(worker))
    if is_solved + call('HEXISTS', queue:key('workers'), worker) == 0 then
      deaths[#deaths + 1] = worker
    end
  end
  return deaths
end

local function trial_in(note, worker, count)
  local trial = crashes.terms_in(note).trial
  return trial and trial.worker == worker and trial.count == count and trial or nil
end

-- A suspect has been claimed. Its worker says when it begins, since the reply may be lost.
function crashes.open_trial(queue, entry, worker, count)
  local note = notes.of(queue, entry) or {}
  note.isolate = crashes.terms_in(note)
  note.isolate.trial = { worker = worker, count = count }
  queue:save('notes', entry, note)
end

-- The replica runs nothing else for the next `alone_for` milliseconds.
function crashes.begin_trial(queue, entry, worker, count, alone_for)
  local note = notes.of(queue, entry) or {}
  local trial = trial_in(note, worker, count)
  if not trial then return end
  trial.began, trial.has_replica = now, alone_for and alone_for > 0 and now + alone_for or nil
  queue:save('notes', entry, note)
end

local function never_began(queue, entry, trial, death)
  if trial and not trial.began then return true end
  return death.held_nothing
    and fields.size(messages.fields_at(queue, entry) or {}) <= crashes.DANGEROUS_BYTES
end

-- A pool's worker may have held messages of other queues, unless this one was to run alone.
local function had_company(record, trial)
  return record.crowded or (record.has_other_queues and not trial)
end

-- Whether nothing else ran that could have caused the death.
local function is_conclusive(terms, trial, death, record)
  if had_company(record, trial) then return false end
  if death.kind == 'own' then return true end
  if death.kind == 'killed' and (terms.tries or 0) >= MOST_TRIES then return true end
  local died_by = record.seen + crashes.renewal_period(record) -- or it would have been seen again
  return trial and trial.has_replica and died_by <= trial.has_replica
end

-- It was alone in its worker, and not in its replica. Each further try is given twice as long.
local function ask_for_replica(terms, trial, death, record)
  local renewal = crashes.renewal_period(record)
  local lasted = trial and math.max(0, record.seen - trial.began) or 0
  local was_a_try = trial and terms.wait
  terms.tries = (terms.tries or 0) + (was_a_try and 1 or 0)
  terms.wait = math.ceil(renewal * 2 ^ terms.tries)
  terms.keep = terms.wait + 2 * (lasted + renewal)
  if death.kind == 'vanished' then
    -- Its neighbours are suspects too. The one that began last is the likeliest, and goes first.
    terms.not_before = now + 4 * math.min(lasted, 2 * terms.wait)
  elseif was_a_try then
    terms.not_before = now + terms.wait -- its replica has waited, and gets on with other work
  end
  terms.last_began = trial and trial.began
end

-- The deaths that a parked message explains stop counting against those that shared them.
local function solve(queue, note)
  for _, dead in ipairs({ note.suspected, note.replicas or {} }) do
    for _, name in ipairs(dead) do
      lifetimes.set(queue, queue:key('solved:' .. name), 1, KEEP_SOLVED)
    end
  end
end

-- Put back or park an entry whose `owner` has died. Returns its id if it was parked.
--
-- The `kind` of death is 'own' if only that worker's code can have caused it, 'killed' if the rest
-- of its replica may have, and 'vanished' if the whole replica may be gone. The supervisor may know
-- that the worker `held_nothing`: no claim had reached it.
function crashes.blame(queue, entry, count, owner, record, death)
  local note = notes.of(queue, entry) or {}
  local terms, trial = crashes.terms_in(note), trial_in(note, owner, count)
  if never_began(queue, entry, trial, death) then
    return leases.put_back(queue, entry, count - 1, note)
  end
  local is_guilty, max_crashes = is_conclusive(terms, trial, death, record), death.max_crashes
  note.suspected, note.killed = unexplained(queue, note), note.killed or {}
  table.insert(is_guilty and note.killed or note.suspected, owner)
  if death.kind == 'vanished' then
    note.replicas = { replica_of(owner), unpack(note.replicas or {}) }
    note.replicas[REPLICAS_NOTED + 1] = nil
  end
  local deaths = notes.crashes_in(note)
  if is_guilty then -- the deaths that it shared are its own once it is parked for them
    local shared = deaths >= max_crashes and #note.suspected or 0
    hooks.each('runs_lost', queue, entry, record, { crashes = 1 + shared })
  end
  if is_guilty and deaths >= max_crashes then
    local reason = 'it crashed its worker, and has used up max_crashes (' .. max_crashes .. ')'
    local why = { reason = reason, count = count }
    local refusal, id = basics.refusal_of(parking.park_entry, queue, entry, note, why)
    if not refusal then
      solve(queue, note)
      return id
    end
  end
  if not (is_guilty or had_company(record, trial)) and deaths + 1 >= max_crashes then
    ask_for_replica(terms, trial, death, record)
  end
  terms.trial = nil
  note.isolate = (note.isolate or deaths >= math.min(2, max_crashes - 1)) and terms or nil
  queue:save('notes', entry, note)
  leases.put_back(queue, entry, count, note)
end

return crashes
