local queue, args = ...
local now = require('broker.lib.clock').now
local records = require('features.schedules.records')

local record, own = records.read(queue, args.name), args.definition
local list, terms
if own then
  list, terms, record.skips_overlap = own.fields, own.terms, not own.overlap
  if next(terms) then terms.id = args.id end
elseif records.exists(record) then
  list, terms = records.message_of(record, args.id)
else
  return false
end
local id = records.enqueue(queue, record, now, list, terms)
if id and args.keep and not record.is_stored then records.keep(queue, record, args.keep) end
return { id or record.last_id, id and 1 or 0 }
