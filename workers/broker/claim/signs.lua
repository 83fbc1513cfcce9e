-- Whether queues are empty, so that a poll would find nothing to do.

local hooks = require('broker.lib.hooks')

local signs = {}

local names = { 'paused', 'delayed' }
for _, keys in ipairs(hooks.at('keys')) do
  for name in pairs(keys()) do
    names[#names + 1] = name
  end
end

-- Whether none of them has work outside its stream. It takes one command, however many they are.
function signs.are_absent(queues)
  local keys = {}
  for _, queue in ipairs(queues) do
    for _, name in ipairs(names) do
      keys[#keys + 1] = queue.prefix .. name
    end
  end
  return redis.pcall('EXISTS', unpack(keys)) == 0
end

function signs.has_no_entries(queue)
  return redis.pcall('XLEN', queue.stream) == 0
end

return signs
