"""What a message costs Redis under steady traffic, while most workers wait."""

from contextlib import ExitStack, contextmanager
from functools import partial

from ..fleet import command, open_fleet
from ..peers import CAULI, CELERY
from .measure import WARM_UP, wait_figures

ARRIVALS, HANDLER_SECONDS, CONCURRENCY = 100, 0.005, 4
WORKERS = FEW, MANY, CROWD = 4, 40, 400
IN_ONE_PROCESS = 100
# Each path's title, the most commands that a message may take with few workers, and its options.
PATHS = {
    "plain": ("plain", 14, {}),
    "max_running": ("`max_running=100`", 50, {"consumer": {"max_running": 100}}),
    "rate": ('`rate="1000/s"`', 50, {"consumer": {"rate": "1000/s"}}),
    "delay": ("`delay=0.2`", 50, {"delay": 0.2}),
    "priority": ("priorities", 50, {"priorities": 10}),
    "ordered": ("50 ordered partitions", 60, {"consumer": {"ordered": True}, "partitions": 50}),
}


def measure(rig, producer, env=None, **options):
    """Every command counts: the producer's, those inside scripts, and those of idle workers."""
    count = rig.size(1000, 50)

    def reading(handled):
        handled = len(rig.stamps(handled, pause=0.01))
        commands = rig.redis.info("stats")["total_commands_processed"]
        return handled, commands, rig.redis_cpu_seconds()

    with rig.spawn(producer("arrive", count), env, arrivals=ARRIVALS, **options):
        before, after = reading(int(WARM_UP * count)), reading(count)
    handled, commands, cpu = (b - a for a, b in zip(before, after, strict=True))
    costs = {"calls": commands / handled, "redis_us": cpu / handled * 1e6}
    return costs | wait_figures(rig, count)


@contextmanager
def processes(rig, count, program, env=None, **options):
    with ExitStack() as stack:
        yield [stack.enter_context(rig.spawn(program, env, **options)) for _ in range(count)]


def ours(rig, workers, consumer=None, **options):
    consumer = {"concurrency": CONCURRENCY, **(consumer or {})}
    handling = {"handler": "handle_and_sleep", "seconds": HANDLER_SECONDS}
    if workers == CROWD:
        program, count = command("crowd", IN_ONE_PROCESS), workers // IN_ONE_PROCESS
        running = processes(rig, count, program, consumer=consumer, **handling)
    else:
        running = open_fleet(rig, consumer=consumer | {"processes": workers}, **handling)
    with running:
        rig.wait(lambda: len(rig.clients()) > 2 * workers, "every worker to connect")
        return measure(rig, partial(command, "ours"), **options)


def peer(rig, peer, workers):
    work = {"work": "steady", "seconds": HANDLER_SECONDS}
    with processes(rig, workers, peer.worker("steady"), peer.env, **work) as started:
        for each in started:
            rig.wait_for_boot(each)
        return measure(rig, peer.producer, peer.env, **work)


TRIALS = {
    **{
        f"steady.{workers}.{name}": partial(ours, workers=workers, **options)
        for workers in WORKERS
        for name, (_, _, options) in PATHS.items()
    },
    **{
        f"steady.{workers}.{each.name}": partial(peer, peer=each, workers=workers)
        for workers in (FEW, MANY)
        for each in (CAULI, CELERY)
    },
}
