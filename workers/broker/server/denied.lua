local queue, args = ...

if not rawget(redis, 'acl_check_cmd') then return false end

local denied = {}
for at, words in ipairs(args.calls) do
  for place, word in ipairs(words) do
    if word == 'key' then words[place] = queue:key('workers') end
  end
  -- It raises for a command that the server has disabled, which no ACL would bring back.
  local is_known, is_allowed = pcall(redis.acl_check_cmd, unpack(words))
  if is_known and not is_allowed then denied[#denied + 1] = at - 1 end
end
return denied
