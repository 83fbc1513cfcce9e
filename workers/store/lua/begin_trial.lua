-- The `worker` is about to run a suspect. Returns whether it still owns that delivery.
-- uses: crashes

allow_when_full()
if not confirm_lease(args.worker, args.entry, args.count) then return 0 end
begin_trial(args.entry, args.worker, args.count, args.alone_for)
return 1
