-- What an operator is shown of the join of a member or a callback.

local basics = require('broker.lib.basics')

local views = {}

-- A member `is_needed` if the join can still succeed, and only if this one does.
local function of_member(join)
  local is_needed = join:can_succeed() and join:waits_for(join.index)
  return { is_needed = is_needed, survives_parking = not is_needed or join:waits_for_parked() }
end

-- The attributes of a `Membership`. Anyone can write a field, so its join may be out of reach.
function views.membership(own, answered)
  if not own then return answered and { id = answered.id, role = 'callback' } end
  local _, found = basics.refusal_of(of_member, own)
  found = found or {}
  found.id, found.role = own.id, 'member'
  return found
end

return views
