-- The record of the job with this `id`, as fields and values.
-- uses: lifetimes

local record = key_for('job', args.id)
return has_lapsed(record) and {} or call('HGETALL', record)
