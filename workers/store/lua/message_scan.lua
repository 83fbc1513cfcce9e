-- Read the next live messages of one `source`, `after` a cursor and no further than `last`.
-- With a `state`, only those in it. Returns their rows, how many messages it looked at, and the
-- next cursor unless none is left.
-- uses: inspection paging backlog

-- Sizes are known only once read, so the stream is read in small steps.
local READ_STEP = 8

local rows, examined, bytes = {}, 0, 0

local function is_wanted(message, pending)
  if not args.state then return true end
  if args.state == 'failing' then return pending and select(3, failure_of(message.entry)) end
  return args.state == state_of(message, pending and pending[2])
end

local function keep(message, pending)
  if not message then return end
  local row, size = describe(message, pending)
  rows[#rows + 1], bytes = row, bytes + size
end

local function is_full()
  return examined >= MAX_ENTRIES or bytes > MAX_BYTES
end

local function after(cursor)
  return cursor and '(' .. cursor[1] or '-'
end

local sources = {}

function sources.stream(cursor)
  while not is_full() do
    local entries = call('XRANGE', queue.stream, after(cursor), args.last, 'COUNT', READ_STEP)
    for _, found in ipairs(entries) do
      local entry = found[1]
      local message, pending = message_of(found[2], entry), pending_between(entry, entry, 1)[1]
      if is_wanted(message, pending) then
        keep(message, pending)
      else
        bytes = bytes + size_of(found[2])
      end
      examined, cursor = examined + 1, { entry }
    end
    if #entries < READ_STEP then return end
  end
  return cursor
end

-- The stream's pending entries alone, however many unread ones lie among them.
function sources.pending(cursor)
  for _, pending in ipairs(pending_between(after(cursor), args.last, MAX_ENTRIES)) do
    local entry = pending[1]
    if is_wanted({ entry = entry }, pending) then keep(message_at(entry), pending) end
    examined = examined + 1
    if is_full() then return { entry } end
  end
end

local function scan_sorted(place, last, cursor)
  for _, next in ipairs(page_upward(key(place), cursor)) do
    if tonumber(next[1]) > last then return end
    if is_wanted({ id = next[2], [place] = true }) then keep(find_message(next[2])) end
    examined = examined + 1
    if is_full() then return next end
  end
end

function sources.delayed(cursor)
  return scan_sorted(
    'delayed',
    math.min(tonumber(args.last), args.state == 'ready' and now or math.huge),
    cursor
  )
end

-- One `partition` is read by its index, whatever the length of the others.
function sources.backlog(cursor)
  if not args.partition then return scan_sorted('backlog', tonumber(args.last), cursor) end
  local order, from = order_of(partition_named(args.partition)), cursor and cursor[1] or '0'
  for _, item in ipairs(call('ZRANGEBYLEX', order, '(' .. from, '+', 'LIMIT', 0, MAX_ENTRIES)) do
    local id, arrival = parts_of(item)
    if tonumber(arrival) <= tonumber(args.last) then keep(find_message(id)) end
    examined = examined + 1
    if is_full() then return { item } end
  end
end

local cursor = sources[args.source](args.after)
return { rows, examined, cursor or false }
