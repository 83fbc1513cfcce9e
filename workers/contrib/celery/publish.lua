local queue, args = ...
local queues = require('broker.lib.queues')

local call = redis.call

local record = queue:key('celery:run:' .. args.entry)

queue:allow_when_full()
if not require('broker.lib.leases').at(queue, args.entry) then return 0 end
-- Two first deliveries never both complete a chord, unless the app has applied it twice.
local sender = args.once and call('GET', args.once)
if sender and (args.is_repeat or sender == 'a repeat' or sender == args.entry) then return 0 end
if call('HEXISTS', record, args.effect) == 1 then return 0 end
for _, message in ipairs(args.messages) do
  queues.check_key(message[1], 'list')
end
call('HSETNX', queue:key('celery:runs'), args.entry, 'started 0 0') -- by which a sweep finds it
for _, message in ipairs(args.messages) do
  call('LPUSH', unpack(message))
end
if args.once then
  call('SET', args.once, args.is_repeat and 'a repeat' or args.entry, 'PX', args.lasts)
else
  call('HSET', record, args.effect, args.value)
end
if args.retry then
  require('broker.lib.basics').refusal_of(require('contrib.celery.retries').note, queue, args.retry)
end
return 1
