local queue, args = ...
local basics = require('broker.lib.basics')
local fields = require('broker.lib.fields')
local hooks = require('broker.lib.hooks')
local inspection = require('broker.inspect.inspection')
local messages = require('broker.lib.messages')
local now = require('broker.lib.clock').now
local paging = require('broker.inspect.paging')

-- Sizes are known only once read, so the stream is read in small steps.
local READ_STEP = 8

local rows, examined, bytes = {}, 0, 0

local function is_wanted(message, pending)
  if not args.state then return true end
  if args.state ~= 'failing' then
    return args.state == inspection.state_of(queue, message, pending and pending[2])
  end
  return pending and select(3, inspection.failure_of(queue, message.entry))
end

local function is_full()
  return examined >= basics.MAX_ENTRIES or bytes > basics.MAX_BYTES
end

-- Count one more as examined, and list the message if one is given. Returns whether to stop.
local function visit(message, pending)
  examined = examined + 1
  if message then
    local row, size = inspection.describe(queue, message, pending, args.whole)
    rows[#rows + 1], bytes = row, bytes + size
  end
  return is_full()
end

local function after(cursor)
  return cursor and '(' .. cursor[1] or '-'
end

local sources = {}

function sources.stream(cursor)
  while not is_full() do
    local entries = redis.call('XRANGE', queue.stream, after(cursor), args.last, 'COUNT', READ_STEP)
    for _, found in ipairs(entries) do
      local entry, list = unpack(found)
      local message, pending = messages.of(list, entry), inspection.pending_at(queue, entry)
      local is_listed = is_wanted(message, pending)
      visit(is_listed and message, pending)
      cursor, bytes = { entry }, bytes + (is_listed and 0 or fields.size(list))
    end
    if #entries < READ_STEP then return end
  end
  return cursor
end

-- The stream's pending entries alone, however many unread ones lie among them.
function sources.pending(cursor)
  local page = inspection.pending_between(queue, after(cursor), args.last, basics.MAX_ENTRIES)
  for _, pending in ipairs(page) do
    local entry = pending[1]
    if visit(is_wanted({ entry = entry }, pending) and messages.at(queue, entry), pending) then
      return { entry }
    end
  end
end

-- A place outside the stream has a sorted set of its name.
local function scan_place(cursor)
  local place, last = args.source, tonumber(args.last)
  if place == 'delayed' and args.state == 'ready' then last = math.min(last, now) end
  for _, each in ipairs(paging.upward(queue:key(place), cursor)) do
    local score, id = unpack(each)
    if tonumber(score) > last then return end
    if visit(is_wanted({ id = id, place = place }) and messages.find(queue, id)) then
      return each
    end
  end
end

-- A feature may have an index that spares the scan the rest of its place.
local scan = hooks.first('scan', queue, args, visit) or sources[args.source] or scan_place
local cursor = scan(args.after)
return { rows, examined, cursor or false }
