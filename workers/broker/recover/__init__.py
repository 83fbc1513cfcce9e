"""Renewing leases, and taking them back from workers that are gone."""
