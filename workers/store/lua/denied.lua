-- Find the calls that this user's ACL would refuse, without running any.
-- ARGV[1] is JSON: groups of calls, in which the word `key` stands for one of the queue's keys.
-- Returns, for each group, the positions of those calls; or nothing if the server cannot say.

if not rawget(redis, 'acl_check_cmd') then return end

local denied = {}
for group, calls in ipairs(cjson.decode(ARGV[1])) do
  denied[group] = {}
  for at, words in ipairs(calls) do
    for place, word in ipairs(words) do
      if word == 'key' then words[place] = KEYS[2] .. 'workers' end
    end
    -- It raises for a command that the server has disabled, which no ACL would bring back.
    local is_known, is_allowed = pcall(redis.acl_check_cmd, unpack(words))
    if is_known and not is_allowed then table.insert(denied[group], at) end
  end
end
return denied
