-- End the blocking read of `worker`, without asking it to poll.

allow_when_full()
call('XADD', wake_stream(args.worker), 'NOMKSTREAM', '*', 'nudge', 1)
