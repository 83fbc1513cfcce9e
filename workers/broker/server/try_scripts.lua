local queue = ...

redis.call('EXISTS', queue:key('workers'))
return require('broker.lib.clock').now
