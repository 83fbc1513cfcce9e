"""Two apps with a queue of orders: a plain one, and one that stages incidents."""

import pytest

from supervisor.reports.status import Monitor
from workers.broker.inspect.admin import Admin
from workers.redis.address import parse_address

SHOP = """
from pydantic import BaseModel

class Order(BaseModel):
    customer: str
    does: str = ""

def charge(order):
    raise TimeoutError(f"the bank did not answer for {order.customer}")

orders = Queue("orders", Order)

@orders.consumer(concurrency=4, backoff="1h", %s)
def ship(order, lease):
    record("start", customer=order.customer)
    if order.does == "hold":
        lease.progress({"page": 3})
        hold()
    if released("fixed"):
        return record("end", customer=order.customer)
    if order.does == "charge":
        charge(order)
    if order.does == "parse":
        Order.model_validate({})
    if order.does == "reject":
        lease.reject("no such shop")
"""


@pytest.fixture
def incident_shop(fleet):
    """Given options, writes an app whose orders fail as their `does` says, until "fixed"."""
    return lambda options="": fleet.write_app(SHOP % options) or fleet


@pytest.fixture
def orders_admin(redis_url):
    return Admin(parse_address(redis_url), "orders", "workqueue")


@pytest.fixture
def status(orders_admin):
    """What `status --json` says of `orders`, without starting a command for each reading."""
    monitor = Monitor(intervals=1)
    return lambda: monitor.report({"orders": orders_admin})["queues"]["orders"]


@pytest.fixture
def reaches(status, wait_until):
    """`reaches(state)` waits for it, and gives the queue's status."""
    return lambda state: wait_until(
        lambda: (queue := status())["state"] == state and queue, what=state
    )


ORDERS = """
from pydantic import BaseModel

class Order(BaseModel):
    id: int

orders = Queue("orders", Order)

@orders.consumer(concurrency=2)
def ship(order, lease):
    record("start", id=order.id, message_id=lease.id)
    if order.id < 0 and not released("mended"):
        lease.reject("no negative orders")
    if order.id >= 100:
        hold()
    record("end", id=order.id)
"""


@pytest.fixture
def shop(fleet):
    """A fleet whose app parks orders below 0 until "mended", and holds those from 100."""
    fleet.write_app(ORDERS)
    return fleet
