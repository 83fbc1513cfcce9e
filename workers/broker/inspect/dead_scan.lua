local queue, args = ...
local basics = require('broker.lib.basics')
local letters = require('broker.inspect.letters')
local paging = require('broker.inspect.paging')

local page, rows, bytes = paging.downward(queue:key('dead'), args.after), {}, 0
for at, cursor in ipairs(page) do
  local row, size = letters.read(queue, cursor[2], args.whole)
  rows[#rows + 1], bytes = row, bytes + size
  if bytes > basics.MAX_BYTES or at == basics.MAX_ENTRIES then return { rows, at, cursor } end
end
return { rows, #page, false }
