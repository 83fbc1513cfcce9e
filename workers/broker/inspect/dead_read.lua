local queue, args = ...
local letters = require('broker.inspect.letters')
local listing = require('broker.inspect.listing')

return listing.through(args.ids, function(id)
  return letters.read(queue, id, args.whole)
end)
