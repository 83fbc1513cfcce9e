-- Send the dead letters `ids` back, or delete them, as `action` says.
-- Returns how many ids it got through, and those that it found.
-- uses: ending

local RESET = {[ID] = true, [DELIVERED] = true, [DEDUP] = true}
local actions = {}

-- The message keeps its id and its deliveries. Its failures and its dedup key ended with parking.
function actions.retry(id)
  local stored, fields = cmsgpack.unpack(call('HGET', key('dead:fields'), id)), {}
  for at = 1, #stored, 2 do
    if not RESET[stored[at]] then add_field(fields, stored[at], stored[at + 1]) end
  end
  add_field(fields, DELIVERED, cmsgpack.unpack(call('HGET', key('dead:notes'), id)).delivery)
  append_as(id, fields)
  remove_dead(id)
end

function actions.purge(id)
  end_message({id = id, dead = true}, 'cancelled')
end

local found, bytes = {}, 0
for at, id in ipairs(args.ids) do
  local size = call('HSTRLEN', key('dead:fields'), id)
  if size > 0 then
    actions[args.action](id)
    found[#found + 1] = id
  else
    remove_dead(id)
  end
  bytes = bytes + size
  if bytes > MAX_BYTES then return {at, found} end
end
return {#args.ids, found}
