-- An entry's note: what earlier deliveries have left, such as failures, crashes and progress.
--
-- Long parts of a traceback are stored once for the queue, however many messages fail alike. An
-- error holds a marker in the place of each, and `errors` has the part and a count of its uses.

local call = redis.call

local notes = {}

local MARKER = '%[shared text (%x+)%]\n'

function notes.of(queue, entry)
  return queue:uses('notes') and queue:load('notes', entry) or nil
end

function notes.crashes_in(note)
  return #(note.killed or {}) + #(note.suspected or {})
end

-- `parts` has the text of each marker that may be new.
function notes.retain_error(queue, text, parts)
  local errors = queue:key('errors')
  for digest in string.gmatch(text, MARKER) do
    if parts and parts[digest] then call('HSETNX', errors, digest, parts[digest]) end
    call('HINCRBY', errors, digest .. ':uses', 1)
  end
end

function notes.release_error(queue, text)
  for digest in string.gmatch(text or '', MARKER) do
    if call('HINCRBY', queue:key('errors'), digest .. ':uses', -1) <= 0 then
      call('HDEL', queue:key('errors'), digest, digest .. ':uses')
    end
  end
end

function notes.whole_error(queue, text)
  local function part(digest)
    return call('HGET', queue:key('errors'), digest)
  end
  return (string.gsub(text or '', MARKER, part))
end

function notes.remove(queue, entries)
  if not queue:uses('notes') then return end
  local noted = {}
  for at, json in ipairs(call('HMGET', queue:key('notes'), unpack(entries))) do
    if json then
      noted[#noted + 1] = entries[at]
      notes.release_error(queue, cjson.decode(json).error)
    end
  end
  if #noted == 0 then return end
  call('HDEL', queue:key('notes'), unpack(noted))
  call('ZREM', queue:key('failing'), unpack(noted))
end

return notes
