-- Goes through a list of ids, as far as one short call gets.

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

return listing
