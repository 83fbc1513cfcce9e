"""The loop that async handlers get."""

HANDLER = """
jobs = Queue("jobs", str)

@jobs.consumer()
async def handle(message):
    await asyncio.sleep(0.001)
    child = await asyncio.create_subprocess_exec("echo", message, stdout=subprocess.PIPE)
    output, _ = await child.communicate()
    record("done", loop=type(asyncio.get_running_loop()).__name__, output=output.decode())
"""


def handle_one(fleet, client, preamble):
    fleet.write_app(preamble + HANDLER)
    client.xadd("jobs", {"data": "hello"})
    assert fleet.run("--burst").returncode == 0
    (done,) = fleet.records("done")
    assert done.output == "hello\n"
    return done


def test_the_loop_that_the_app_installs_is_used(fleet, client):
    preamble = """
class Custom(asyncio.SelectorEventLoop): ...

class Policy(asyncio.DefaultEventLoopPolicy):
    new_event_loop = Custom

asyncio.set_event_loop_policy(Policy())
"""
    assert handle_one(fleet, client, preamble).loop == "Custom"


def test_timers_and_pipes_work_beside_many_open_files(fleet, client):
    preamble = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
files = [open(os.devnull) for _ in range(1100)]
"""
    handle_one(fleet, client, preamble)
