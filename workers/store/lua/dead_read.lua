-- Read the dead letters `ids`, with their payloads `whole` or only their beginnings.
-- Returns how many ids it got through, and for each letter found the fields of `DeadLetter`.
-- uses: errors

local letters, bytes = {}, 0
for at, id in ipairs(args.ids) do
  local packed = call('HGET', key('dead:notes'), id)
  if packed then
    local note = cmsgpack.unpack(packed)
    local data = note.preview
    if args.whole and note.size > #data then
      data = as_map(cmsgpack.unpack(call('HGET', key('dead:fields'), id))).data
    end
    letters[#letters + 1] = {
      id, data, note.size, note.reason, whole_error(note.error),
      note.failures, note.crashes, note.delivery, note.parked_at,
      note.task or false, note.cause or note.reason,
    }
    bytes = bytes + #data + #letters[#letters][5] + #packed
    if bytes > MAX_BYTES then return {at, letters} end
  end
end
return {#args.ids, letters}
