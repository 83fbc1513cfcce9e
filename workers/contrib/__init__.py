"""Backends for other frameworks. Each is imported only by an app that has the framework."""
