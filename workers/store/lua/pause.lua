-- Pause the queue, or resume it, as `paused` says.

allow_when_full()
if not args.paused then
  call('DEL', key('paused'))
  return wake_all()
end

call('SET', key('paused'), now)
-- A busy worker's next read brings this along with any messages, which it then gives back.
for _, worker in ipairs(call('HKEYS', key('workers'))) do
  call('XADD', wake_stream(worker), 'NOMKSTREAM', 'MAXLEN', 1, '*', 'pause', 1)
end
