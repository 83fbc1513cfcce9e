-- In place of an idle worker's poll and sweep. If the queue holds anything that those may have to
-- look at, end the read that follows this script, and return 1.

local found = call(
  'EXISTS',
  key('paused'),
  key('delayed'),
  key('backlog'),
  key('places'),
  key('debounce'),
  key('joins')
) + call('XLEN', queue.stream)
local stream = wake_stream(args.worker)
if found == 0 and call('EXISTS', stream) == 1 then return 0 end
allow_when_full()
call('XADD', stream, 'NOMKSTREAM', '*', 'look', 1)
return 1
