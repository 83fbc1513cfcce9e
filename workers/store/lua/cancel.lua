-- Cancel the message `id`, if it is one of the given `task` or none is given. Returns whether it did.
-- A leased message is cancelled only with `running`. It is marked, and ends when its lease does.
-- uses: ending

local message = find_message(args.id)
if not message or (args.task and args.task ~= task_in(message.map.data)) then return 0 end
message.keep = args.keep

if message.entry and is_cancelled(message.entry) then return 0 end
if is_leased(message) then
  if not args.running then return 0 end
  allow_when_full()
  call('HSET', key('cancelled'), message.entry, args.keep or 0)
  notify_waiters(args.id)
  return 1
end
allow_when_full()
end_message(message, 'cancelled')
return 1
