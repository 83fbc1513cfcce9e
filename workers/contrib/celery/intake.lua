-- Moves messages from Celery's lists into the queue, only as many as a poll is about to claim. The
-- rest stay where Celery's own workers, `celery purge` and autoscalers expect them.
--
-- A message keeps its `envelope` as Celery wrote it. Its `data` is for people and for routing.

local adding = require('broker.enqueue.adding')
local basics = require('broker.lib.basics')
local fields = require('broker.lib.fields')
local now = require('broker.lib.clock').now

local call = redis.call

local intake = {}

-- The first version of Celery's protocol has the name only in the body.
local UNNAMED = '(in the body)'
local LONGEST_TEXT = 2048
-- Each is decoded, which takes far longer than a claim.
local MOST_AT_ONCE = 40

local micros, countdowns = basics.whole(require('broker.lib.clock').micros), 0

local function text(value, otherwise)
  return cjson.encode(type(value) == 'string' and string.sub(value, 1, LONGEST_TEXT) or otherwise)
end

local function days_since_1970(year, month, day)
  if month < 3 then
    year, month = year - 1, month + 12
  end
  local leap_days = math.floor(year / 4) - math.floor(year / 100) + math.floor(year / 400)
  return 365 * year + leap_days + math.floor((153 * (month - 3) + 2) / 5) + day - 719469
end

-- Any other way of writing a time is left to Celery, in the worker.
local function millis_of(eta)
  local pattern = '^(%d%d%d%d)-(%d%d)-(%d%d)T(%d%d):(%d%d):(%d%d%.?%d*)([+-])(%d%d):(%d%d)$'
  local year, month, day, hour, minute, second, sign, hours, minutes = string.match(eta, pattern)
  if not year then return end
  local days = days_since_1970(tonumber(year), tonumber(month), tonumber(day))
  local offset = (hours * 60 + minutes) * (sign == '+' and 1 or -1)
  return math.ceil((((days * 24 + hour) * 60 + minute - offset) * 60 + second) * 1000)
end

local function has_time_limits(limits)
  return type(limits) == 'table' and (tonumber(limits[1]) or tonumber(limits[2]))
end

function intake.message_of(envelope, list, options)
  local is_json, decoded = pcall(cjson.decode, envelope)
  local headers = is_json and type(decoded) == 'table' and decoded.headers
  headers = type(headers) == 'table' and headers or {}
  local data = table.concat({
    '{"task":',
    text(headers.task, UNNAMED),
    ',"args":{"id":',
    text(headers.id, ''),
    ',"args":',
    text(headers.argsrepr, ''),
    ',"kwargs":',
    text(headers.kwargsrepr, ''),
    '}}',
  })
  local made = { 'data', data, 'envelope', envelope }
  if list ~= options.lists[1] then fields.add(made, 'envelope.list', list) end
  if options.has_time_limits and has_time_limits(headers.timelimit) then
    local hard, soft = tonumber(headers.timelimit[1]) or 0, tonumber(headers.timelimit[2]) or 0
    fields.add(made, 'wq1.time_limits', '[' .. hard .. ',' .. soft .. ']')
  end
  local due = type(headers.eta) == 'string' and millis_of(headers.eta)
  if not due or due <= now then return made, {} end
  countdowns = countdowns + 1 -- those that are due together go by their ids
  local unique = string.sub(redis.sha1hex(envelope), 1, 8)
  return made, { at = due, id = string.format('eta-%s-%03d%s', micros, countdowns, unique) }
end

-- The oldest are on the right. They are removed last, so that a refusal loses none.
local function take_from(poll, list, wanted, bytes)
  local queue, envelopes, taken, ready = poll.queue, call('LRANGE', list, -wanted, -1), 0, 0
  local refusal = basics.refusal_of(function()
    while taken < #envelopes and bytes < basics.MAX_BYTES do
      local envelope = envelopes[#envelopes - taken]
      local made, terms = intake.message_of(envelope, list, poll.terms.celery)
      adding.check(queue, terms)
      adding.add(queue, made, terms)
      taken, bytes, ready = taken + 1, bytes + #envelope, ready + (terms.at and 0 or 1)
    end
  end)
  if taken > 0 then
    call('LTRIM', list, 0, -taken - 1)
    basics.refusal_of(require('contrib.celery.ages').note_taken, queue, list, taken)
  end
  if refusal then error(refusal, 0) end
  return taken, ready, bytes
end

-- Lists of a higher priority come first. Countdowns take no room, so it reads on past them.
function intake.take(poll)
  local lists = poll.terms.celery.lists
  if call('EXISTS', unpack(lists)) == 0 then return end
  local unread = call('XLEN', poll.queue.stream) - poll.pending
  local wanted = math.min(poll:room_left(), poll.room_for_new) - math.max(0, unread)
  local steps, bytes = MOST_AT_ONCE, 0
  for _, list in ipairs(lists) do
    while wanted > 0 and steps > 0 and bytes < basics.MAX_BYTES do
      call('LTRIM', list, 0, -1) -- to be refused now, if at all
      local taken, ready
      taken, ready, bytes = take_from(poll, list, math.min(wanted, steps), bytes)
      if taken == 0 then break end
      wanted, steps = wanted - ready, steps - taken
    end
  end
  if call('EXISTS', unpack(lists)) > 0 then poll:again_by(now) end
end

return intake
