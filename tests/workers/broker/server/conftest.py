from tests.workers.redis.conftest import server  # noqa: F401
