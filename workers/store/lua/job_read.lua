-- The record of the job with this `id`, as fields and values.

return call('HGETALL', key_for('job', args.id))
