-- An entry's fields, which are a list of names and values in turn.

local fields = { ID = 'wq1.id', DELIVERED = 'wq1.delivered', EXPIRES = 'wq1.expires' }

function fields.get(list, name)
  for at = 1, #list, 2 do
    if list[at] == name then return list[at + 1] end
  end
end

function fields.add(list, name, value)
  local size = #list
  list[size + 1], list[size + 2] = name, value
end

function fields.without(list, name)
  local kept = {}
  for at = 1, #list, 2 do
    if list[at] ~= name then fields.add(kept, list[at], list[at + 1]) end
  end
  return kept
end

function fields.size(list)
  local size = 0
  for at = 1, #list do
    size = size + #list[at]
  end
  return size
end

-- The name of the task that a payload calls, if it is one's. We write the name first.
function fields.task_in(data)
  local name = string.match(data or '', '^{"task":"([^"\\]*)","args":')
  if name or not string.find(data or '', '"task"', 1, true) then return name end
  local is_json, message = pcall(cjson.decode, data)
  return is_json and type(message) == 'table' and type(message.task) == 'string' and message.task
    or nil
end

-- A value comes and goes as its JSON, with any hints after a zero byte. The two are stored apart,
-- so that whoever knows nothing of hints can read the JSON.
function fields.split_hints(encoded)
  local at = string.find(encoded, '\0', 1, true)
  if not at then return encoded end
  return string.sub(encoded, 1, at - 1), string.sub(encoded, at + 1)
end

function fields.with_hints(data, hints)
  return hints and data .. '\0' .. hints or data
end

return fields
