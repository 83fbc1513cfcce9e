local queue = ...

local dead = queue:key('dead')
return { redis.call('ZCARD', dead), redis.call('ZRANGE', dead, -1, -1, 'WITHSCORES')[2] or '0' }
