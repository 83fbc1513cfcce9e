"""Redis 7.2.0 to 7.2.4 hands a command the number 100000000 as 1e+8. Here every server does."""

import pytest

from tests.support import wait_until
from workers import Queue, Worker
from workers.broker import scripts
from workers.redis.scripts import register

ROUND = 100_000  # seconds
AS_THOSE_VERSIONS = """local real = redis
local redis = setmetatable({}, { __index = real })
function redis.call(...)
  local words = { ... }
  for at, word in ipairs(words) do
    if type(word) == 'number' and word ~= 0 and word % 1e8 == 0 then
      words[at] = string.format('%g', word)
    end
  end
  return real.call(unpack(words))
end
"""


@pytest.fixture(autouse=True)
def _exponents(monkeypatch, redis_url):
    monkeypatch.setattr(scripts, "DIGEST", register(AS_THOSE_VERSIONS + scripts.program()))


def test_a_dedup_key_is_kept():
    queue = Queue("q", int)
    queue.consumer(max_attempts=1)(lambda message: None)
    first = queue.enqueue(1, dedup="key", dedup_for=ROUND)

    with Worker(queue):
        wait_until(lambda: not queue.length())

    assert queue.enqueue(2, dedup="key") == first
