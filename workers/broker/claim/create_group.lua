local queue, args = ...
local as_map = require('broker.lib.basics').as_map
local hooks = require('broker.lib.hooks')

local call = redis.call

local function names(rows)
  local found = {}
  for at, row in ipairs(rows) do
    found[at] = as_map(row).name
  end
  return found
end

-- Also shows whether the server takes writes at all.
queue:allow_when_full()

local kind = call('TYPE', queue.stream).ok
if kind ~= 'stream' and kind ~= 'none' then return { 'type', { kind } } end

if args.terms then hooks.each('declared', queue, args.terms, true) end

local groups = kind == 'stream' and names(call('XINFO', 'GROUPS', queue.stream)) or {}
for _, name in ipairs(groups) do
  if name == queue.group then
    return { 'joined', names(call('XINFO', 'CONSUMERS', queue.stream, name)) }
  end
end
if #groups > 0 and not args.is_chosen then return { 'groups', groups } end

hooks.each('group_created', queue)
call('XGROUP', 'CREATE', queue.stream, queue.group, 0, 'MKSTREAM')
return { 'joined', {} }
