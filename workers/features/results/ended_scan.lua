local queue, args = ...
local index = require('features.results.index')
local listing = require('broker.inspect.listing')
local views = require('features.results.views')

return listing.newest_first(index.key(queue, args.status), args.after, function(id)
  return views.describe(queue, id, args.whole, args.status)
end)
