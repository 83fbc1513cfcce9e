"""`python -m supervisor`."""

import gc
import sys

from supervisor import shadowing

if __name__ == "__main__":
    # The working directory is first on the path, so any other import could run one of its files.
    if cause := shadowing.explain_a_hidden_library():
        print(f"error: {cause}", file=sys.stderr)
        sys.exit(2)
    shadowing.put_python_first()
    gc.disable()  # what is imported stays, and to search it for garbage takes a third of the start
    from supervisor.commands.cli import main
    from supervisor.ipc.exiting import exit_with

    gc.freeze()
    gc.enable()
    exit_with(main(sys.argv[1:]))
