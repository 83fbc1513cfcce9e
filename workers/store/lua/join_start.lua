-- Start more members of the join `id`. Returns whether any are left.
-- uses: joins

return start_members({ id = args.id, home = queue }) and 1 or 0
