local queue = ...
local MAX_BYTES = require('broker.lib.basics').MAX_BYTES
local notes = require('broker.lib.notes')

local call = redis.call

local SAMPLE = 50

local failing = queue:key('failing')
local total = call('ZCARD', failing)
local size, counts, sampled, bytes = math.min(total, SAMPLE), {}, 0, 0
local best, best_note
for step = 0, size - 1 do
  local rank = math.floor(step * total / size)
  local json = call('HGET', queue:key('notes'), call('ZRANGE', failing, rank, rank)[1])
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
local error = best_note.invalid and '' or notes.whole_error(queue, best_note.error)
return { best, error, counts[best], sampled }
