-- Delete the message `id` if it is delayed or waiting, but not if it is leased.
-- uses: ending

local message = find_message(args.id)
if not message then return 0 end
if message.entry then
  local owner, owners_group = owner_of(message.entry)
  if owner and not IS_HOLDING[owner] then return 0 end
  message.group = owners_group
end
end_message(message, 'cancelled')
return 1
