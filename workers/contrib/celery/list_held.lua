local queue, args = ...
local MAX_ENTRIES = require('broker.lib.basics').MAX_ENTRIES
local leases = require('broker.lib.leases')
local messages = require('broker.lib.messages')

local call = redis.call

local found = {}

local function add(message, mark)
  if message and message.map.envelope and not message.map['wq1.ended'] then
    found[#found + 1] = { message.id, message.map.envelope, mark or '' }
  end
end

for _, worker in ipairs(leases.group(queue) and args.workers or {}) do
  for _, row in ipairs(leases.of(queue, worker, MAX_ENTRIES)) do
    local mark = call('HGET', queue:key('celery:runs'), row[1])
    if mark or not messages.has_read_enough() then add(messages.at(queue, row[1]), mark) end
  end
end
local delayed = args.delayed and call('ZRANGE', queue:key('delayed'), 0, MAX_ENTRIES - 1) or {}
for _, id in ipairs(delayed) do
  if messages.has_read_enough() then break end
  add(messages.find(queue, id), 'scheduled 0 0')
end
return found
