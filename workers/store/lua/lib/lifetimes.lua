-- Keys that last for a time. Where a worker has set `evicts`, a full server drops keys that have a
-- TTL, so they get none. `expiring` lists them instead, and the sweep deletes them.

local MOST_DELETED = 1000

local function may_evict()
  return is_in_use('evicts')
end

local function list_until(name, moment)
  call('ZADD', key('expiring'), whole(moment), name)
  note_use('expiring')
end

local function unlist(name)
  if is_in_use('expiring') then call('ZREM', key('expiring'), name) end
end

local function expire_at(name, moment)
  if may_evict() then
    list_until(name, moment)
    call('PERSIST', name)
  else
    call('PEXPIRE', name, whole(moment - now))
    unlist(name)
  end
end

local function persist(name)
  call('PERSIST', name)
  unlist(name)
end

-- A function that stores a string for so many milliseconds.
local function setter_for(millis)
  local lasts = whole(millis)
  return function(name, value)
    if may_evict() then
      call('SET', name, value)
      list_until(name, now + millis)
    else
      call('SET', name, value, 'PX', lasts)
      unlist(name)
    end
  end
end

-- Whether a key's time is up, though no sweep has deleted it yet.
local function has_lapsed(name)
  local moment = is_in_use('expiring') and call('ZSCORE', key('expiring'), name)
  return moment and tonumber(moment) < now
end

local function get_unless_lapsed(name)
  local value = call('GET', name)
  return value and not has_lapsed(name) and value
end

local function delete_if_lapsed(name)
  if not has_lapsed(name) then return end
  call('UNLINK', name)
  unlist(name)
end

-- Returns whether more may be left.
local function delete_lapsed()
  local names = is_in_use('expiring') and due_in('expiring', MOST_DELETED) or {}
  if #names == 0 then return false end
  call('UNLINK', unpack(names))
  call('ZREMRANGEBYRANK', key('expiring'), 0, #names - 1)
  return #names == MOST_DELETED
end
