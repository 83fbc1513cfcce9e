local queue, args = ...

queue:allow_when_full()
require('broker.lib.waking').wake_one(queue)
require('broker.lib.basics').refusal_of(require('contrib.celery.ages').mark, queue, args.lists)
