-- Read the dead letters `ids`. Returns how many ids it got through, and the letters found.
-- uses: letters

local letters, bytes = {}, 0
for at, id in ipairs(args.ids) do
  local letter, size = read_letter(id, args.whole)
  letters[#letters + 1], bytes = letter, bytes + size
  if bytes > MAX_BYTES then return { at, letters } end
end
return { #args.ids, letters }
