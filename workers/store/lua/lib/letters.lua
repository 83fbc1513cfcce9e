-- Reads dead letters.
-- uses: errors results

-- The fields of `DeadLetter` and how many bytes they take, or nothing if the letter is gone.
-- Its payload is only its beginning, unless it is wanted `in_full`.
local function read_letter(id, in_full)
  local packed = call('HGET', key('dead:notes'), id)
  if not packed then return nil, 0 end
  local note = cmsgpack.unpack(packed)
  local data, error = note.preview, whole_error(note.error)
  if in_full and note.size > #data then
    data = as_map(cmsgpack.unpack(call('HGET', key('dead:fields'), id))).data
  end
  return {
    id,
    data,
    note.size,
    note.reason,
    error,
    note.failures,
    note.crashes,
    note.delivery,
    note.parked_at,
    note.task or task_in(note.preview) or false,
    note.cause or false,
    call('ZSCORE', key('dead'), id),
  },
    #data + #error + #packed
end
