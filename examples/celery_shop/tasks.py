"""A Celery app that knows nothing of this library. Give it a Redis in REDIS_URL, and run:

    python -m supervisor celery -A examples.celery_shop.tasks -c 2
    python -m examples.celery_shop.tasks

With `celery -A examples.celery_shop.tasks worker -c 2` in the place of the first, it does the same.
"""

import os

from celery import Celery, chord

app = Celery("shop", broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])

PRICES = {"tea": 4, "cake": 6, "jam": 3}


@app.task(name="shop.price", acks_late=True, autoretry_for=[ConnectionError], retry_backoff=True)
def price(item):
    return PRICES[item]


@app.task(name="shop.add_up")
def add_up(prices):
    return sum(prices)


@app.task(name="shop.send_receipt", soft_time_limit=10, rate_limit="10/s")
def send_receipt(total, customer):
    return f"{customer} pays {total}"


if __name__ == "__main__":
    order = chord([price.s(item) for item in PRICES], add_up.s()) | send_receipt.s("Ada")
    print(order.delay().get(timeout=30))
