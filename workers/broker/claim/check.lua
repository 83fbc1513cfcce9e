local queue, args = ...
local duties = require('broker.claim.duties')
local now = require('broker.lib.clock').now

local call = redis.call

local bell, due = require('broker.lib.waking').bell_of(queue, args.worker), now + args.period

local function is_empty()
  local signs = require('broker.claim.signs')
  return signs.are_absent({ queue }) and signs.has_no_entries(queue)
end

local is_kept = duties.is_kept_by_another(queue, args.worker, due)
if is_kept and not args.is_keeper then return 0 end
queue:allow_when_full()
if args.is_keeper and not is_kept and is_empty() and call('EXISTS', bell) == 1 then
  duties.keep(queue, args.worker, due)
  return 0
end
call('XADD', bell, 'NOMKSTREAM', '*', 'look', 1)
return 1
