-- Where jobs take part: a job's record follows what an operator or a fault does to its message.

local hooks = {}

local function job_carried_by(queue, message)
  return require('jobs.records').carried_by(queue, message.id, message.map)
end

function hooks.stored(queue, new)
  local job = new.terms.revived and job_carried_by(queue, new.terms.revived)
  if job then job:reopen() end
end

-- A worker that acks it, perhaps in a batch, has recorded the outcome itself and sends no fields.
function hooks.ending(queue, batch)
  local message = batch[1]
  local job = message.fields and job_carried_by(queue, message)
  if job then job:lose_message(message.parked_for) end
end

return hooks
