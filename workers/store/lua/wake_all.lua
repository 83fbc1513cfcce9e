-- Make every worker of the queue poll.

allow_when_full()
wake_all()
