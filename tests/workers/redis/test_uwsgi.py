import shutil
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import free_port

APP = """
queue = Queue("q", int)
queue.length()
asyncio.run(queue.alength())

def application(environ, start_response):
    number = int(environ["QUERY_STRING"])
    sent = queue.enqueue(number) if number % 2 else asyncio.run(queue.aenqueue(number))
    start_response("200 OK", [])
    return [sent.encode()]
"""


def test_workers_that_uwsgi_forks_get_their_own_replies(fleet, client):
    uwsgi = shutil.which("uwsgi", path=Path(sys.executable).parent)
    if not uwsgi:
        pytest.skip("needs uwsgi")
    fleet.write_app(APP)
    where = f"127.0.0.1:{free_port()}"
    options = f"--master --processes 4 --need-app --http-socket {where} --wsgi-file app.py"
    fleet.launch([uwsgi, *options.split(), "--home", sys.prefix]).wait_for_log("worker 4")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def request(number):
        with direct.open(f"http://{where}/?{number}", timeout=10) as response:
            return response.read()

    with ThreadPoolExecutor(8) as threads:
        ids = list(threads.map(request, range(300)))

    stored = {entry: int(fields[b"data"]) for entry, fields in client.xrange("q")}
    assert [stored[entry] for entry in ids] == list(range(300))
