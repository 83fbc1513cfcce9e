-- The Lua that Redis runs. `require` comes from workers/broker/scripts.py.
std = 'lua51'
read_globals = { 'KEYS', 'cjson', 'cmsgpack', 'redis' }
not_globals = { 'debug', 'dofile', 'io', 'loadfile', 'module', 'os', 'package', 'print' }
max_line_length = 100
