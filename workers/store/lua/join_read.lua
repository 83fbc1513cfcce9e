-- For each of the joins `ids`: its status, total, succeeded and failed, when it was made, and the
-- queue, id and state of up to `sample` messages that it waits for. Nothing for an unknown one.
-- uses: joins

local function state_of(id)
  local place, entry = place_of(id)
  if not place then return is_parked(id) and 'parked' or 'gone' end
  return is_leased({ entry = entry }) and 'running' or place == 'delayed' and 'delayed' or 'waiting'
end

local joins = {}
for at, id in ipairs(args.ids) do
  local join, waits_for = { id = id, home = queue }, {}
  local row = call('HMGET', join_key(join), 'status', 'total', 'succeeded', 'failed', 'callback')
  local messages = { row[5] or nil }
  local members = args.sample > 0
      and call('HRANDFIELD', join_key(join, 'members'), args.sample, 'WITHVALUES')
    or {}
  for place = 2, #members, 2 do
    messages[#messages + 1] = members[place]
  end
  for _, message in ipairs(args.sample > 0 and messages or {}) do
    message = cmsgpack.unpack(message)
    waits_for[#waits_for + 1] =
      { message.queue.stream, message.id, within(message.queue, state_of, message.id) }
  end
  joins[at] = row[1]
    and { row[1], row[2], row[3], row[4], call('ZSCORE', key('joins'), id), waits_for }
end
return joins
