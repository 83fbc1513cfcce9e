-- Where results take part. A final state is kept for as long as the message's field says, or else
-- for the `keep` of whoever ends it.

local FIELD = 'wq1.keep'

local hooks = {}

local function keep_of(message)
  local own = message.fields and tonumber(string.match(message.map[FIELD] or '', '^%d+$'))
  local keep = own or message.keep
  return keep and keep > 0 and keep or nil
end

function hooks.parking(_, message, letter)
  letter.keep = keep_of(message)
end

function hooks.ending(queue, message, how)
  local keep = how ~= 'parked' and how ~= 'vanished' and keep_of(message)
  if keep then require('features.results.records').store(queue, message, how, keep) end
end

function hooks.ended(queue, message)
  if queue:uses('waiters') then require('features.results.waiting').notify(queue, message.id) end
end

hooks.cancelling = hooks.ended

return hooks
