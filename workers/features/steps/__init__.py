"""Steps: parts of a run whose values are stored, so that a later delivery skips them."""
