local queue, args = ...
local adding = require('broker.enqueue.adding')
local basics = require('broker.lib.basics')

local ids = {}

local function enqueue_through(last)
  for at = #ids + 1, last do
    local list, terms = unpack(args.messages[at])
    adding.check(queue, terms)
    ids[at] = adding.add(queue, list, terms)
  end
end

-- With no id to report yet, Redis's own error says more: it gives the line that was refused.
enqueue_through(1)
local refusal = basics.refusal_of(enqueue_through, #args.messages)
if refusal then ids[#ids + 1] = { err = refusal } end
return ids
