import pytest


@pytest.fixture
def no_polling(monkeypatch):
    """Workers of this process poll only when something tells them to."""
    monkeypatch.setattr("workers.engine.source.poll_schedule._POLL_PERIOD", 3600)
    monkeypatch.setenv("WORKQUEUE_POLL_INTERVAL", "1h")
    monkeypatch.setenv("WORKQUEUE_VISIBILITY_TIMEOUT", "1h")
