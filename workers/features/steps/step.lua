local queue, args = ...
local leases = require('broker.lib.leases')
local memory = require('broker.lib.memory')
local queues = require('broker.lib.queues')
local stored = require('features.steps.stored')

local id, name, value = args.id, args.name, args.value

queue:allow_when_full()
if not (leases.group(queue) and leases.owns(queue, args.worker, args.entry, args.count)) then
  return { 'lost' }
end
queue:check('hash', 'steps')
queues.check_key(queue:key_for('steps', id), 'hash')

local found = stored.read(queue, id, name)
if found then return { 'ok', found } end
if stored.count(queue, id) >= args.most then return { 'full' } end
if value then
  if queue.is_full and not memory.overdraw(queue, #name + #value, id) then
    return memory.refusal()
  end
  stored.add(queue, id, name, value)
end
return { 'ok', value }
