"""Sees that a value arrives as it was sent. `workers.core.codec` drives it.

`hints` notes what a value's JSON loses, and `restoring` puts that back. `conversions` and
`round_trip` refuse what would still change, and `exact` spares ordinary values those two checks.
A value is walked by its `parts`, beside the `places` that its type's `schemas` have for them.
`problems` words the errors of validation.

`choices`, `defaults` and `numpy_numbers` each let through values that pydantic alone would not.
"""
