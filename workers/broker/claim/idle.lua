local queue, args = ...
local hooks = require('broker.lib.hooks')

local call = redis.call

local signs = { queue:key('paused'), queue:key('delayed') }
for _, keys in ipairs(hooks.at('keys')) do
  for name in pairs(keys()) do
    signs[#signs + 1] = queue:key(name)
  end
end
local stream = queue:key('bell:' .. args.worker)
local found = call('EXISTS', unpack(signs)) + call('XLEN', queue.stream)
if found == 0 and call('EXISTS', stream) == 1 then return 0 end
queue:allow_when_full()
call('XADD', stream, 'NOMKSTREAM', '*', 'look', 1)
return 1
