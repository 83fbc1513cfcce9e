local queue = ... -- luacheck: no unused

return require('broker.lib.clock').now
