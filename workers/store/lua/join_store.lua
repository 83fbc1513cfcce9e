-- Store some members of a join; see `store_join`. Once it is whole, start the first of them.
-- Returns whether members are left to start, or -1 if the earlier ones have expired.
-- uses: joins

require_new_join(args)
if not store_join(args) then return -1 end
return start_members(args) and 1 or 0
