-- A producer's messages for one queue. `args.messages` holds the terms of each, as `add` takes
-- them, and the `size` of its fields. All the fields follow the arguments.
-- uses: adding

-- Returns their ids. It stops at a refusal, which then takes the place of the next id.
local function enqueue_each(add_one)
  local ids, last = {}, 1
  local function enqueue_through(count)
    for at = #ids + 1, count do
      local terms = args.messages[at]
      require_room(terms)
      ids[at] = add_one({ unpack(ARGV, last + 1, last + terms.size) }, terms)
      last = last + terms.size
    end
  end
  -- With no id to report yet, Redis's own error says more: it gives the line that was refused.
  enqueue_through(1)
  local refusal = refusal_of(enqueue_through, #args.messages)
  if refusal then ids[#ids + 1] = { err = refusal } end
  return ids
end
