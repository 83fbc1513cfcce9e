"""The outbox for SQLAlchemy. See docs/guides/outbox.md."""

from workers.contrib.sqlalchemy.outbox import Outbox

__all__ = ["Outbox"]
