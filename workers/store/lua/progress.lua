-- Store the `progress` of leases that the worker owns, and return the entries that are cancelled.
-- uses: leases

allow_when_full()
for _, lease in ipairs(args.progress) do
  if confirm_lease(args.worker, lease.entry, lease.count) then
    local note = load(key('notes'), lease.entry) or {}
    note.progress = lease.value
    save(key('notes'), lease.entry, note)
  end
end
return call('HKEYS', key('cancelled'))
