-- Goes through ids, as far as one short call gets.

local basics = require('broker.lib.basics')
local messages = require('broker.lib.messages')

local listing = {}

-- `visit` gives a row or nothing, and how many bytes the row has. Returns how many ids it got
-- through, and the rows.
function listing.through(ids, visit)
  local rows, bytes = {}, 0
  local function add(id)
    local row, size = visit(id)
    rows[#rows + 1], bytes = row, bytes + (size or 0)
  end
  for at, id in ipairs(ids) do
    local refusal = basics.refusal_of(add, id)
    -- What has been done is reported first. The next call then meets the refusal again.
    if refusal and at == 1 then error(refusal, 0) end
    if refusal then return { at - 1, rows } end
    if bytes > basics.MAX_BYTES or messages.has_read_enough() then return { at, rows } end
  end
  return { #ids, rows }
end

-- The same for a sorted set's members, from the highest score down. Returns the rows, how many it
-- looked at, and a cursor to go on `after` unless none is left.
function listing.newest_first(set, after, visit)
  local page, rows, bytes = require('broker.inspect.paging').downward(set, after), {}, 0
  for at, cursor in ipairs(page) do
    local row, size = visit(cursor[2])
    rows[#rows + 1], bytes = row, bytes + size
    if bytes > basics.MAX_BYTES or at == basics.MAX_ENTRIES then return { rows, at, cursor } end
  end
  return { rows, #page, false }
end

return listing
