-- The commonest cause in an even sample of the failing messages.
-- Returns it, an error of that cause, how many had it, and how many were sampled.
-- uses: errors

local SAMPLE = 50

local total = call('ZCARD', key('failing'))
local size, counts, sampled, bytes = math.min(total, SAMPLE), {}, 0, 0
local best, best_note
for step = 0, size - 1 do
  local rank = math.floor(step * total / size)
  local json = call('HGET', key('notes'), call('ZRANGE', key('failing'), rank, rank)[1])
  local note = json and cjson.decode(json) or {}
  local cause = note.invalid or note.cause
  if cause then
    counts[cause], sampled = (counts[cause] or 0) + 1, sampled + 1
    -- A tie goes by name, so that the answer holds still while the messages take turns to fail.
    local lead = best and counts[cause] - counts[best] or 1
    if lead > 0 or (lead == 0 and cause <= best) then
      best, best_note = cause, note
    end
  end
  bytes = bytes + #(json or '')
  if bytes > MAX_BYTES then break end
end
if not best then return false end
return {
  best,
  best_note.invalid and '' or whole_error(best_note.error or ''),
  counts[best],
  sampled,
}
