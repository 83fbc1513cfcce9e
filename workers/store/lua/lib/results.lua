-- What outlives a message, and who waits for it.
-- uses: messages lifetimes

local KEEP = 'wq1.keep'
local WAITER_MILLIS = 15000
local LONGEST_KEEP = 3153600000000

-- The name of the task that a payload calls, if it is one's. We write the name first.
local function task_in(data)
  local name = string.match(data or '', '^{"task":"([^"\\]*)","args":')
  if name or not string.find(data or '', '"task"', 1, true) then return name end
  local is_json, message = pcall(cjson.decode, data)
  return is_json and type(message) == 'table' and type(message.task) == 'string' and message.task
    or nil
end

local function add_waiter(id, waiter)
  local waiters = load(key('waiters'), id) or {}
  for name, since in pairs(waiters) do
    if now - since > WAITER_MILLIS then waiters[name] = nil end
  end
  waiters[waiter] = now
  save(key('waiters'), id, waiters)
  call('PEXPIRE', key('waiters'), WAITER_MILLIS)
end

local function notify_each(id)
  local waiters = load(key('waiters'), id)
  for name in pairs(waiters or {}) do
    call('XADD', key('waiter:' .. name), 'MAXLEN', 2000, '*', 'ended', id)
    call('PEXPIRE', key('waiter:' .. name), 5000)
  end
  if waiters then call('HDEL', key('waiters'), id) end
end

-- Waiters also read the state every few seconds, so a refusal here must not fail the step.
local function notify_waiters(id)
  if is_in_use('waiters') then pcall(notify_each, id) end
end

-- How long a message's final state is kept: as it says itself, or else as the caller does.
local function keep_of(message)
  local keep = message.map and tonumber(string.match(message.map[KEEP] or '', '^%d+$'))
    or message.keep
  return keep and keep > 0 and keep or nil
end

-- A function that stores a message's final state under a key: a line of JSON, which state.lua
-- reads, and then the result. Messages that have ended alike can share it.
local function final_state_writer(keep, status, task, note, progress)
  local failures = note and note.failures or 0
  progress = progress or note and note.progress
  local function line_with(hints)
    return cjson.encode({ status, task or false, failures, progress or hints and false, hints })
      .. '\n'
  end
  local line, set = line_with(nil), setter_for(math.min(keep, LONGEST_KEEP))
  return function(name, result)
    local data, hints = split_hints(result)
    set(name, (hints and line_with(hints) or line) .. data)
  end
end
