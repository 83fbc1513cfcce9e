-- Read the live messages `ids`. Returns how many ids it got through, and for each that it
-- found a row and, if it is read whole, the names of its steps.
-- uses: inspection

local rows, bytes = {}, 0
for at, id in ipairs(args.ids) do
  local message = find_message(id)
  if message then
    local entry = message.entry
    local row, size = describe(message, entry and pending_between(entry, entry, 1)[1])
    local steps = not args.longest and is_in_use('steps') and call('HKEYS', key_for('steps', id))
      or {}
    rows[#rows + 1], bytes = { row, steps }, bytes + size + size_of(steps)
  end
  if bytes > MAX_BYTES then return { at, rows } end
end
return { #args.ids, rows }
