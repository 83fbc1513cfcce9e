-- Long parts of a traceback are stored once for the queue, however many messages fail alike.
-- An error holds a marker in the place of each, and `errors` has the part and a count of its uses.

local MARKER = '%[shared text (%x+)%]\n'

local function retain_error(text, parts)
  for digest in string.gmatch(text, MARKER) do
    if parts[digest] then call('HSETNX', key('errors'), digest, parts[digest]) end
    call('HINCRBY', key('errors'), digest .. ':uses', 1)
  end
end

local function release_error(text)
  for digest in string.gmatch(text or '', MARKER) do
    if call('HINCRBY', key('errors'), digest .. ':uses', -1) <= 0 then
      call('HDEL', key('errors'), digest, digest .. ':uses')
    end
  end
end

local function whole_error(text)
  return (
    string.gsub(text, MARKER, function(digest)
      return call('HGET', key('errors'), digest)
    end)
  )
end
