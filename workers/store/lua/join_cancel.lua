-- Cancel the join `id`, and its members from a `cursor` on.
-- Returns the next cursor, or nothing if the join had ended or was cancelled before.
-- uses: joins

local join = { id = args.id, home = queue }
local status, cancelled = unpack(call('HMGET', join_key(join), 'status', 'cancelled'))
allow_when_full()
if status == 'storing' then
  remove_join(join)
  return '0'
end
if not args.cursor then
  if status ~= 'open' or cancelled then return false end
  require_join(join)
  call('HSET', join_key(join), 'cancelled', 1)
  call('HINCRBY', join_key(join), 'failed', call('LLEN', join_key(join, 'staged')))
  call('UNLINK', join_key(join, 'staged'))
end

local cursor, members =
  unpack(call('HSCAN', join_key(join, 'members'), args.cursor or 0, 'COUNT', 100))
check_members(join, members)
close_if_done(join)
return cursor
