"""The benchmark: `python -m tests.benchmarks`. README.md has the method."""
