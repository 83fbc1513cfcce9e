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

local hints_field = '\255' .. args.name -- no name has that byte, since it is not UTF-8
local stored = call('HMGET', steps, args.name, hints_field)
if stored[1] then return { 'ok', with_hints(stored[1], stored[2]) } end
local done = tonumber(call('HGET', key('steps'), args.id)) or 0
if done >= args.most then return { 'full' } end
if ARGV[2] then
  if is_full and not overdraw(#args.name + #ARGV[2], args.id) then return refuse_for_memory() end
  local data, hints = split_hints(ARGV[2])
  call('HSET', key('steps'), args.id, done + 1)
  if hints then call('HSET', steps, hints_field, hints) end
  call('HSET', steps, args.name, data)
end
return { 'ok', ARGV[2] }
