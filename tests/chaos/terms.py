"""The limits that the fleet is given and the checker holds it to. Times are in seconds."""

VISIBILITY = 3.0
RENEWAL = VISIBILITY / 4
MAX_ATTEMPTS = 3
MAX_CRASHES = 3
# So many park a message even if its replica could never be emptied for it.
CRASHES_IN_COMPANY = 7
MAX_RUNNING = 3
TASK_MAX_RUNNING = 8
RATE = 20
TICK = 1.0
RETRY_DELAY = 0.2
TIMEOUT = 1.0
SOFT_TIMEOUT = 0.3
# How long a handler may ignore a forced cancel.
TIME_TO_STOP = 2.0
DRAIN_TIMEOUT = 25.0
MAX_LEASE_AGE = 1.0
LONGEST_RUN = VISIBILITY * 1.7
KEEP_RESULT = 30 * 86_400
WORKERS_PER_QUEUE = 2
WORKER_MEMORY = 150 << 20
MEMBERS = 100
STEPS = 20

GROUP = "workqueue"
HOLDING_CONSUMERS = {b"wq:waiting", b"wq:returned", b"wq:suspects"}

QUEUES = (
    THREADS := "threads",
    ASYNC := "async",
    LIMITED := "limited",
    PACED := "paced",
    RECEIPTS := "receipts",
    TIMED := "timed",
    GATED := "gated",
    RECYCLED := "recycled",
    REVIVED := "revived",
    TASKS := "tasks",
    ORDERED := "ordered",
    WORKFLOWS := "workflows",
    SOFT_ON_MAIN := "soft-on-main",
    SOFT_ON_THREADS := "soft-on-threads",
)
WITH_SOFT_TIMEOUT = (SOFT_ON_MAIN, SOFT_ON_THREADS)
# Each one's queues, and its options.
POOLS = {
    "mixed": ([ASYNC, LIMITED, PACED, ORDERED, SOFT_ON_THREADS], {"concurrency": 72}),
    "bystanders": ([TIMED, TASKS], {"concurrency": 20}),
    "strict": ([REVIVED, SOFT_ON_MAIN, RECEIPTS], {"strict": True}),
}
TASK_QUEUES = (TASKS, WORKFLOWS)
SYNC_TASK, ASYNC_TASK = TASK_NAMES = ("compute", "fetch")
BUSY_QUEUES = (THREADS, ASYNC)
MEMBER, CALLBACK, STEPPED = WORKFLOW_TASKS = ("member", "callback", "stepped")
WITH_ASYNC_TIMEOUT = (GATED, ORDERED)
WITH_TIMEOUT = (TIMED, *WITH_ASYNC_TIMEOUT)
# This key holds a list, so Redis refuses every follow-up for it.
SPOILED = "spoiled"

# These send a follow-up, and so does every task.
WITH_RECEIPT = {"slow", "chained", "refused"}
TO_BE_PARKED = {"failing", "postponing", "leaked", "rejected", "poison"}
CALLBACKS = ("then", "otherwise")


def members_of(join):
    return [f"{join}/{index}" for index in range(MEMBERS)]


def workers_name(key):
    return next((name for name, (keys, _) in POOLS.items() if key in keys), key)
