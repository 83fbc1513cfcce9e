-- Where steps take part. They last until their message ends, unless it is parked.

local hooks = {}

local function stored()
  return require('features.steps.stored')
end

function hooks.sign()
  return 'steps'
end

function hooks.check_ending(queue, _, how)
  if how ~= 'parked' and queue:uses('steps') then queue:check('hash', 'steps') end
end

-- Only now, since a message whose follow-up is refused keeps its steps.
function hooks.ended(queue, batch, how)
  for _, message in ipairs(how ~= 'parked' and queue:uses('steps') and batch or {}) do
    stored().remove(queue, message.id)
  end
end

function hooks.tidy(queue)
  for _, id in ipairs(require('broker.recover.tidying').sample(queue, 'steps')) do
    stored().remove_if_gone(queue, id)
  end
end

function hooks.describe(queue, message, details, whole)
  if whole and queue:uses('steps') then details.steps = stored().names(queue, message.id) end
end

return hooks
