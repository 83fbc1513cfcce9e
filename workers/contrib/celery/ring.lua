local queue = ...

queue:allow_when_full()
require('broker.lib.waking').wake_one(queue)
