-- Put back what the departed `worker` left pending, and remove its name. With a `death`, it
-- crashed. Returns whether all is done, how many entries moved, and the id of one that was parked.
-- uses: recovery

allow_when_full()
if not describe_group() then
  call('HDEL', key('workers'), args.worker)
  return { 1, 0, false }
end

local moved, parked = recover(args.worker, 0, MAX_ENTRIES, args.death)
local done = remove_if_empty(args.worker)
if done then wake_all() end
return { done and 1 or 0, moved, parked or false }
