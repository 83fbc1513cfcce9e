"""As many in-process workers as the command line says. They are lighter than processes."""

import signal
import sys

from workers import Worker

from .ours import queue

for _ in range(int(sys.argv[1])):
    Worker(queue).start()
signal.pause()
