-- The bounds on one call, and what Lua lacks.

-- These keep every script to a few milliseconds.
local basics = { MAX_ENTRIES = 200, MAX_BYTES = 1048576 }

-- A whole number as text. Redis 7.2.0 to 7.2.4 would hand a command 100000000 as 1e+8.
function basics.whole(number)
  return string.format('%.0f', number)
end

-- Of two fields of one name the first counts, as it does in a worker.
function basics.as_map(list)
  local map = {}
  for at = #list - 1, 1, -2 do
    map[list[at]] = list[at + 1]
  end
  return map
end

-- Whether an entry's id is lower than another's.
function basics.is_before(entry, other)
  local time, sequence = string.match(entry, '(%d+)%-(%d+)')
  local other_time, other_sequence = string.match(other, '(%d+)%-(%d+)')
  if time == other_time then return tonumber(sequence) < tonumber(other_sequence) end
  return tonumber(time) < tonumber(other_time)
end

-- Some hosts hash a key by its last braces, which a user's text in it would take over.
function basics.escaped(text)
  return (string.gsub(text, '[%%{}]', { ['%'] = '%25', ['{'] = '%7B', ['}'] = '%7D' }))
end

-- Run a function. Returns the text of what Redis refused in it, or else nil and its result.
function basics.refusal_of(action, ...)
  local succeeded, result = pcall(action, ...)
  if succeeded then return nil, result end
  return type(result) == 'table' and result.err or tostring(result)
end

return basics
