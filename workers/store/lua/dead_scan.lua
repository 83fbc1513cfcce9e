-- Read the next dead letters `after` a cursor, newest first.
-- Returns them, how many it looked at, and the next cursor unless none is left.
-- uses: letters paging

local page, letters, bytes = page_downward(key('dead'), args.after), {}, 0
for at, cursor in ipairs(page) do
  local letter, size = read_letter(cursor[2], args.whole)
  letters[#letters + 1], bytes = letter, bytes + size
  if bytes > MAX_BYTES or at == MAX_ENTRIES then return { letters, at, cursor } end
end
return { letters, #page, false }
