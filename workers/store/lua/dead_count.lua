-- Return the number of dead letters and the newest one's score, as of one moment.

return { call('ZCARD', key('dead')), call('ZRANGE', key('dead'), -1, -1, 'WITHSCORES')[2] or '0' }
