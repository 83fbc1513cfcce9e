-- Where results take part. A final state is kept for as long as the message's field says, or else
-- for the `keep` of whoever ends it.

local FIELD = 'wq1.keep'
local LONGEST_KEEP = 3153600000000

local hooks = {}

local function keep_of(message)
  if message.must_free_memory then return end
  local own = message.fields and tonumber(string.match(message.map[FIELD] or '', '^%d+$'))
  local keep = own or message.keep
  return keep and keep > 0 and (keep < LONGEST_KEEP and keep or LONGEST_KEEP) or nil
end

function hooks.parking(_, message, letter)
  letter.keep = keep_of(message)
end

-- A state is larger than most messages. An ack has waited for room, but no other ending can.
local function has_room(queue, how)
  if how == 'acked' or not queue.is_full then return true end
  local memory = require('broker.lib.memory')
  return memory.overdraw(queue, memory.BYTES_PER_RECORD)
end

function hooks.ending(queue, batch, how)
  local store
  for at = 1, how ~= 'parked' and how ~= 'vanished' and #batch or 0 do
    local message = batch[at]
    local keep = keep_of(message)
    if keep and has_room(queue, how) then
      store = store or require('features.results.records').writer(queue, how)
      store(message, keep)
      message.kept_for = keep
    end
  end
end

function hooks.sign()
  return 'waiters'
end

function hooks.cancelling(queue, batch)
  for _, message in ipairs(queue:uses('waiters') and batch or {}) do
    require('features.results.waiting').notify(queue, message.id)
  end
end

-- No ending depends on the index, so a refusal here must not fail the step.
local function list(queue, batch, how)
  local ids, longest = {}, 0
  for at = 1, #batch do
    local keep = batch[at].kept_for
    if keep then
      ids[#ids + 1], longest = batch[at].id, keep > longest and keep or longest
    end
  end
  if #ids == 0 then return end
  local status = require('features.results.records').status_of(how)
  pcall(require('features.results.index').add, queue, status, ids, longest)
end

function hooks.ended(queue, batch, how)
  list(queue, batch, how)
  hooks.cancelling(queue, batch)
end

return hooks
