-- Read the step `name` of a message or, if its value follows the arguments, store it.
-- Returns {'lost'} unless the worker owns that delivery, {'full'} past the `most` steps, and
-- otherwise {'ok'} and any stored value.
-- uses: leases memory

local is_full = begin_and_ask_if_full()
if not (describe_group() and confirm_lease(args.worker, args.entry, args.delivery_count)) then
  return { 'lost' }
end
local steps = key_for('steps', args.id)
require_keys(queue, 'steps')
require_writable(steps, 'hash')

local stored, done = call('HGET', steps, args.name), call('HLEN', steps)
if stored then return { 'ok', stored } end
if done >= args.most then return { 'full' } end
if ARGV[2] then
  if is_full and not overdraw(#args.name + #ARGV[2]) then return refuse_for_memory() end
  call('HSET', key('steps'), args.id, done + 1)
  call('HSET', steps, args.name, ARGV[2])
end
return { 'ok', ARGV[2] }
