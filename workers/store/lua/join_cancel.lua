-- Cancel the join `id`, and its members from a `cursor` on.
-- Returns the next cursor and whether any members are left, or nothing if the join had ended or was
-- cancelled before.
-- uses: joins

local join = { id = args.id, home = queue }
local status, cancelled = unpack(call('HMGET', join_key(join), 'status', 'cancelled'))
allow_when_full()
if status == 'storing' then
  remove_join(join)
  return { '0', 0 }
end
if not args.cursor then
  if status ~= 'open' or cancelled then return false end
  require_join(join)
  call('HSET', join_key(join), 'cancelled', 1)
  call('HINCRBY', join_key(join), 'failed', call('LLEN', join_key(join, 'staged')))
  call('UNLINK', join_key(join, 'staged'))
end

local from = args.cursor or '0'
local cursor, members = unpack(call('HSCAN', join_key(join, 'members'), from, 'COUNT', 100))
local _, has_stopped = check_members(join, members)
close_if_done(join)
return has_stopped and { from, 1 } or { cursor, cursor == '0' and 0 or 1 }
