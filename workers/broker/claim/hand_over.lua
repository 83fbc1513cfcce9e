local queue, args = ...

queue:allow_when_full()
require('broker.claim.duties').hand_over(queue, args.worker)
