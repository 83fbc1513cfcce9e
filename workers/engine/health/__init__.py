"""Keeps leases alive and tells what is wrong: the heartbeat, the watchdog, outages and gauges."""
