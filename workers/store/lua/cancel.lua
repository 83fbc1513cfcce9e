-- Cancel the message `id`, if it is one of the given `task` or none is given.
-- Returns whether it did.
-- uses: adding

local message = find_message(args.id)
if not message or (args.task and args.task ~= task_in(message.map.data)) then return 0 end
message.keep = args.keep
allow_when_full()
return cancel_message(message, args.running) and 1 or 0
