-- What a worker may store while Redis is at `maxmemory`.

-- So much may go in all the same. Otherwise a queue whose follow-ups are a little larger than their
-- messages could never again free any memory.
local OVERDRAFT = 262144

-- In the place of `allow_when_full`, for a script that must know. This write changes nothing either.
local function begin_and_ask_if_full()
  local reply = redis.pcall('SET', queue.prefix, '', 'XX')
  local is_refused = type(reply) == 'table' and reply.err
  if is_refused then allow_when_full() end
  return is_refused and string.find(reply.err, 'OOM') ~= nil
end

-- Whether a full server may take so many bytes more. If so, they are counted: in all, and for the
-- message `id` if its ending will free them.
local function overdraw(bytes, id)
  local total = (tonumber(call('HGET', key('overdraft'), '')) or 0) + bytes
  if total > OVERDRAFT then return false end
  call('HSET', key('overdraft'), '', total)
  if id then call('HINCRBY', key('overdraft'), id, bytes) end
  return true
end

local function repay(id)
  local bytes = is_in_use('overdraft') and call('HGET', key('overdraft'), id)
  if not bytes then return end
  call('HINCRBY', key('overdraft'), '', -bytes)
  call('HDEL', key('overdraft'), id)
end

local function refuse_for_memory()
  return redis.error_reply('OOM command not allowed when used memory is over maxmemory')
end
