local queue = ...

local call = redis.call

-- What is held stays listed for a while after its last message has gone.
local held = queue:uses('backlog:partitions') and call('ZRANGE', queue:key('held'), 0, 999) or {}
return { call('GET', queue:key('figures:limits')) or '{}', held }
