local queue, args = ...
local MAX_BYTES = require('broker.lib.basics').MAX_BYTES
local inspection = require('broker.inspect.inspection')
local intake = require('contrib.celery.intake')
local messages = require('broker.lib.messages')

local call = redis.call

local LONGEST_PAGE, SHORTEST_PAGE = 100, 4

local list = args.list

local function id_of(envelope)
  return 'list-' .. string.sub(redis.sha1hex(envelope), 1, 16)
end

-- Workers take from the right, so the `anchor`, which is the last that was looked at, may have come
-- nearer to that end than `passed`. Returns the envelopes after it, oldest first, and how many lie
-- before them; or else nothing, and where to look for it next.
local function next_page()
  local sample = call('LINDEX', list, -math.max(1, args.passed)) or ''
  local size = math.max(SHORTEST_PAGE, math.min(LONGEST_PAGE, math.floor(MAX_BYTES / #sample)))
  local start = math.max(0, args.passed - (args.is_lost and size - 1 or math.ceil(size / 5)))
  local found, page = call('LRANGE', list, -start - size, -start - 1), {}
  for at, envelope in ipairs(found) do
    if args.anchor and id_of(envelope) == args.anchor then return page, start + #found - at + 1 end
    table.insert(page, 1, envelope)
  end
  return start == 0 and page or nil, start
end

-- Returns its row, if it is wanted, and whether it has left the list.
local function visit(envelope, id)
  if args.ids and not args.ids[id] then return end
  local made = intake.message_of(envelope, list, { lists = { args.first_list } })
  local message = messages.kept_in('celery', id, made)
  message.list = list
  if not args.action then return (inspection.describe(queue, message, nil, args.whole)) end
  local outcome = require('broker.inspect.orders').carry_out(queue, message, args.action)
  return { id, outcome }, outcome == 'done'
end

if args.action then
  queue:allow_when_full()
  call('LTRIM', list, 0, -1) -- to be refused now, if at all
end
local page, passed = next_page()
if not page then return { {}, 0, passed, args.anchor, 1 } end
local rows, anchor = {}, passed > 0 and args.anchor
for _, envelope in ipairs(page) do
  local id = id_of(envelope)
  local row, has_left = visit(envelope, id)
  rows[#rows + 1] = row
  if not has_left then
    passed, anchor = passed + 1, id
  end
end
return { rows, #page, passed, anchor or false, 0 }
