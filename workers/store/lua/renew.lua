-- Publish the worker's `record`, if given. Renew those of `entries` that it still owns at the
-- delivery `counts`, and return the others.
-- uses: leases

allow_when_full()
if args.record then publish(args.worker, args.record) end
if not args.entries then return {} end

local owned, refused = split_by_ownership(args.worker, args.entries, args.counts)
renew(args.worker, owned)
return refused
