local queue, args = ...
local signs = require('broker.claim.signs')

local are_empty, all_lack_signs = {}, signs.are_absent(args.queues)
if args.keeps then queue:allow_when_full() end
for at, names in ipairs(args.queues) do
  local is_empty = signs.has_no_entries(names) and (all_lack_signs or signs.are_absent({ names }))
  if is_empty and args.keeps then
    require('broker.claim.duties').keep_bells(queue:other(names), args.worker, true)
  end
  are_empty[at] = is_empty and 1 or 0
end
return { require('broker.lib.clock').micros, are_empty }
