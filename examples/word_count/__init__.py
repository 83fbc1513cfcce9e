r"""Counts the words of a large UTF-8 file in parallel, with tasks, steps and a join.

export WORKQUEUE_APP=examples.word_count.tasks
python -m supervisor enqueue words \
    '{"task": "split", "args": {"source": "README.md", "output": "counts.tsv"}}'
python -m supervisor --burst
head counts.tsv

The workers must share a file system.
"""
