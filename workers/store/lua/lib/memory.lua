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

-- Whether a full server may take so many bytes more. If so, they are counted.
local function overdraw(bytes)
  local total = (tonumber(call('GET', key('overdraft'))) or 0) + bytes
  return total <= OVERDRAFT and call('SET', key('overdraft'), total)
end

local function refuse_for_memory()
  return redis.error_reply('OOM command not allowed when used memory is over maxmemory')
end
