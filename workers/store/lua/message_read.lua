-- Read the live messages `ids`. Returns how many ids it got through, and the rows of those found.
-- uses: inspection

local rows, bytes = {}, 0
for at, id in ipairs(args.ids) do
  local message = find_message(id)
  if message then
    local entry = message.entry
    local row, size = describe(message, entry and pending_between(entry, entry, 1)[1])
    rows[#rows + 1], bytes = row, bytes + size
  end
  if bytes > MAX_BYTES then return {at, rows} end
end
return {#args.ids, rows}
