-- Create the group unless it exists, or unless it would be a second one that nobody chose.
-- Returns {'type', the key's type}, {'groups', the others} or {'joined', the consumers' names}.

local group = args.group

local function names(rows)
  local found = {}
  for at, row in ipairs(rows) do
    found[at] = as_map(row).name
  end
  return found
end

-- Also shows whether the server takes writes at all.
allow_when_full()

local kind = call('TYPE', queue.stream).ok
if kind ~= 'stream' and kind ~= 'none' then return { 'type', { kind } } end

local groups = kind == 'stream' and names(call('XINFO', 'GROUPS', queue.stream)) or {}
for _, name in ipairs(groups) do
  if name == group then
    return { 'joined', names(call('XINFO', 'CONSUMERS', queue.stream, group)) }
  end
end
if #groups > 0 and not args.is_chosen then return { 'groups', groups } end

call('DEL', key('skipped'))
call('XGROUP', 'CREATE', queue.stream, group, 0, 'MKSTREAM')
return { 'joined', {} }
