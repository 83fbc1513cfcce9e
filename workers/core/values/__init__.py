"""Sees that a value arrives as it was sent. `workers.core.codec` drives it.

`hints` notes what a value's JSON loses, and `restoring` puts that back. `conversions` and
`round_trip` refuse what would still change. All walk a value by its `parts`, beside the `places`
that its declared type has for them. `problems` words the errors of validation.

`exact` spares the commonest values both checks.
`choices`, `defaults` and `numpy_numbers` each let through values that pydantic alone would not.
"""
