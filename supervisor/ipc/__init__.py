"""Child processes, pipes and signals, for every process of a replica."""
