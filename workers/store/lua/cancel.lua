-- Cancel the message `id`, if it is one of the given `task` or none is given.
-- Returns 0 if it did not, 1 if it did, and 2 if a worker has claimed it.
-- uses: adding

local message = find_message(args.id)
if not message or (args.task and args.task ~= task_in(message.map.data)) then return 0 end
message.keep = args.keep
allow_when_full()
if not cancel_message(message, args.running) then return 0 end
return message.entry and is_cancelled(message.entry) and 2 or 1
