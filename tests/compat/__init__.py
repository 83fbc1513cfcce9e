"""What a release promised: its programs keep working, and its data keeps opening.

These tests use only public names, the command line, HTTP and Redis commands. They allow new names
and fields. If one fails, mend the product: an expectation changes only if it was a wrong result.
"""
