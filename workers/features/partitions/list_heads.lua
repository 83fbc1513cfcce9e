local queue, args = ...
local MAX_ENTRIES = require('broker.lib.basics').MAX_ENTRIES
local backlog = require('features.partitions.backlog')
local inspection = require('broker.inspect.inspection')
local messages = require('broker.lib.messages')
local now = require('broker.lib.clock').now
local places = require('features.partitions.places')

local call = redis.call

local found = {}

-- A head enters the stream as it starts, so its entry says since when it has had its place.
local function describe(partition, entry, holder)
  local state, due = inspection.state_of(queue, { entry = entry }, holder)
  local held_for = now - tonumber(string.match(entry, '^%d+'))
  if state == 'running' and held_for < args.least then return end
  local behind = backlog.length_of(queue, partition)
  local message = behind > 0 and messages.at(queue, entry)
  if not message then return end
  local note = queue:load('notes', entry) or {}
  local due_in = state == 'delayed' and not note.is_held_back and math.ceil(due - now) or 0
  if state == 'running' or due_in > 0 then
    found[#found + 1] = { partition, message.id, behind, held_for, due_in, note.failures or 0 }
  end
end

if not queue:uses('places') then return { found, false } end
local rows = inspection.pending_between(queue, args.start, '+', MAX_ENTRIES)
for _, row in ipairs(rows) do
  local partition = call('HGET', queue:key('places'), row[1])
  if partition and places.is_ordered(places.taken(queue, { partition })[1]) then
    describe(partition, row[1], row[2])
  end
  local is_last = row == rows[MAX_ENTRIES] or #found == args.most or messages.has_read_enough()
  if is_last then return { found, '(' .. row[1] } end
end
return { found, false }
