local queue = ...
local hooks = require('broker.lib.hooks')

local call = redis.call

local last_entry = call('XREVRANGE', queue.stream, '+', '-', 'COUNT', 1)[1]
local ends = { last_entry and { 'stream', last_entry[1] } }

local function add(name)
  local last = call('ZRANGE', queue:key(name), -1, -1, 'WITHSCORES')[2]
  ends[#ends + 1] = last and { name, last }
end

for _, source in ipairs(hooks.at('source')) do
  add(source())
end
add('delayed')
return ends
