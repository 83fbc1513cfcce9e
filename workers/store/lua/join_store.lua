-- Store some members of a join; see `store_join`. Once it is whole, start the first of them.
-- Returns whether members are left to start, or -1 if the earlier ones have expired.
-- uses: joins

require_new_join(args)
if not store_join(args) then return -1 end
-- A join that is whole will run, so a refusal from here on only leaves its members to the sweep.
local _, has_more = refusal_of(start_members, args)
return has_more and 1 or 0
