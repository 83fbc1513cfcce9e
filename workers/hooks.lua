-- Where each feature's Lua is registered. At each point of broker/lib/hooks.lua they are asked in
-- this order.

return {
  'features.results.hooks', -- first, so that a result which Redis refuses has changed nothing
  'jobs.hooks',
  'features.dedup.hooks',
  'features.debounce.hooks',
  'features.joins.hooks',
  'features.steps.hooks',
  'features.partitions.hooks',
  'features.limits.hooks',
}
