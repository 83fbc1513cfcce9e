"""Hides our dependency from the peers: mayu makes a span for each task if it can import it."""

raise ImportError("the peers run without OpenTelemetry")
