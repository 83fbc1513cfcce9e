local queue, args = ...
local listing = require('broker.inspect.listing')
local views = require('features.results.views')

return listing.through(args.ids, function(id)
  return views.describe(queue, id, args.whole)
end)
