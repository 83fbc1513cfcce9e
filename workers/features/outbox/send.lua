local queue, args = ...
local adding = require('broker.enqueue.adding')
local basics = require('broker.lib.basics')
local marks = require('features.outbox.marks')

if require('broker.lib.clock').now > args.deadline then return false end
marks.check(queue)

local function send(token, list, terms)
  if marks.exists(queue, token) then return end
  adding.check(queue, terms)
  adding.add(queue, list, terms)
  marks.set(queue, token)
end

local outcomes, held = {}, {}

local function is_held(lanes)
  for _, lane in ipairs(lanes) do
    if held[lane] then return true end
  end
end

for at, row in ipairs(args.rows) do
  local token, list, terms, lanes = unpack(row)
  if is_held(lanes) then
    outcomes[at] = 0
  else
    local refusal = basics.refusal_of(send, token, list, terms)
    outcomes[at] = refusal and { err = refusal } or 1
  end
  for _, lane in ipairs(lanes) do
    held[lane] = outcomes[at] ~= 1
  end
end
return outcomes
