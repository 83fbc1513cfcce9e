local queue, args = ...
local letters = require('broker.inspect.letters')
local listing = require('broker.inspect.listing')

return listing.newest_first(queue:key('dead'), args.after, function(id)
  return letters.read(queue, id, args.whole)
end)
