-- For tests: make delayed messages and retries due sooner, `by` so many milliseconds.
-- Returns how long it then is until the next is due, or nothing if none waits.

local next_due = math.huge
for _, name in ipairs({ 'delayed', 'retries' }) do
  for _, member in ipairs(args.by > 0 and call('ZRANGE', key(name), 0, -1) or {}) do
    call('ZINCRBY', key(name), -args.by, member)
  end
  next_due = math.min(next_due, earliest(key(name)) or math.huge)
end
if args.by > 0 then wake_all() end
return next_due < math.huge and math.max(0, next_due - now)
