local queue = ...

if redis.call('DEL', queue:key('limited')) == 1 then
  require('broker.lib.waking').wake_one(queue)
end
