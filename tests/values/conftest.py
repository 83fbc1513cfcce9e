from tests.tasks.conftest import app, ask, declare, go, work  # noqa: F401
