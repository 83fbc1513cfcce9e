-- What a worker may store while Redis is at `maxmemory`.

local call = redis.call

-- About what Redis needs for a kept state, with its lifetime and its place in the list.
local memory = { BYTES_PER_RECORD = 500 }

-- So much may go in all the same. Otherwise a queue whose follow-ups are a little larger than their
-- messages could never again free any memory.
local OVERDRAFT = 262144

-- Whether a full server may take so many bytes more. If so, they are counted: in all, and for the
-- message `id` if its ending will free them.
function memory.overdraw(queue, bytes, id)
  local key = queue:key('overdraft')
  local total = (tonumber(call('HGET', key, '')) or 0) + bytes
  if total > OVERDRAFT then return false end
  call('HSET', key, '', total)
  if id then call('HINCRBY', key, id, bytes) end
  return true
end

function memory.repay(queue, id)
  local bytes = queue:uses('overdraft') and call('HGET', queue:key('overdraft'), id)
  if not bytes then return end
  call('HINCRBY', queue:key('overdraft'), '', -bytes)
  call('HDEL', queue:key('overdraft'), id)
end

function memory.refusal()
  return redis.error_reply('OOM command not allowed when used memory is over maxmemory')
end

return memory
