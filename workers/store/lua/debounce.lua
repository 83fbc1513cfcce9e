-- Like `enqueue`, for a message that may replace another. That needs far more of the libraries.
-- uses: adding

require_room(args)
return add({ unpack(ARGV, 2) }, args)
