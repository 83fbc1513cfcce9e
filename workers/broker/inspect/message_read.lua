local queue, args = ...
local inspection = require('broker.inspect.inspection')
local listing = require('broker.inspect.listing')
local messages = require('broker.lib.messages')

return listing.through(args.ids, function(id)
  local message = messages.find(queue, id)
  if not message then return end
  local pending = inspection.pending_at(queue, message.entry)
  return inspection.describe(queue, message, pending, args.whole)
end)
