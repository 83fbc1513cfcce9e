local queue, args = ...

queue:allow_when_full()
require('features.figures.tallies').close(queue, args.name, args.tally)
