from tests.workers.features.joins.conftest import scene  # noqa: F401
