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

function hooks.ending(queue, batch, how)
  local store
  for at = 1, how ~= 'parked' and how ~= 'vanished' and #batch or 0 do
    local keep = keep_of(batch[at])
    if keep then
      store = store or require('features.results.records').writer(queue, how)
      store(batch[at], keep)
    end
  end
end

function hooks.sign()
  return 'waiters'
end

function hooks.ended(queue, batch)
  for _, message in ipairs(queue:uses('waiters') and batch or {}) do
    require('features.results.waiting').notify(queue, message.id)
  end
end

hooks.cancelling = hooks.ended

return hooks
