-- Redis's clock, which is read once in a call. `now` and `exact` are in milliseconds.

local seconds, micros = unpack(redis.call('TIME'))

return {
  now = seconds * 1000 + math.floor(micros / 1000),
  exact = seconds * 1000 + micros / 1000,
  micros = seconds * 1000000 + micros,
}
