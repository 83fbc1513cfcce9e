local queue, args = ...
local adding = require('broker.enqueue.adding')
local lifetimes = require('broker.lib.lifetimes')
local now = require('broker.lib.clock').now
local queues = require('broker.lib.queues')

local call = redis.call

local record = queue:key_for('schedule', args.name)
if args.due <= (tonumber(call('HGET', record, 'tick')) or 0) then return end
queues.check_key(record, 'hash')
adding.check(queue, args.terms)
adding.add(queue, args.fields, args.terms)
call('HSET', record, 'rule', args.rule, 'tick', args.through)
call('HSETNX', record, 'since', args.due)
lifetimes.expire_at(queue, record, now + args.keep)
