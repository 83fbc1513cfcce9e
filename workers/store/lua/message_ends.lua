-- Where each source of message_scan.lua ends now, as pairs. An empty one is left out.
-- uses: messages

local ends = {}
local last_entry = call('XREVRANGE', queue.stream, '+', '-', 'COUNT', 1)[1]
if last_entry then add_field(ends, 'stream', last_entry[1]) end
for _, name in ipairs({ 'backlog', 'delayed' }) do
  local last = call('ZRANGE', key(name), -1, -1, 'WITHSCORES')[2]
  if last then add_field(ends, name, last) end
end
return ends
