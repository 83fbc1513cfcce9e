-- Where each feature's Lua is registered. At each point of broker/lib/hooks.lua they are asked in
-- this order.

return {
  'features.results.hooks', -- first, so that a result which Redis refuses has changed nothing
  'jobs.hooks',
  'contrib.celery.hooks',
  'features.ids.hooks', -- before a key can stand for the message, or replace another
  'features.dedup.hooks',
  'features.debounce.hooks',
  'features.joins.hooks',
  'features.task_limits.hooks', -- before a partition gives a place
  'features.steps.hooks',
  'features.partitions.hooks',
  'features.limits.hooks',
  'features.schedules.hooks',
  'features.figures.hooks',
  'features.endings.hooks', -- last, so that the ending which it reports is true
}
