"""Counts and run times for each task, across the fleet."""
