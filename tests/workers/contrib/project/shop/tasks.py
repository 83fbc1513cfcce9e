import asyncio
import os
import time

from django.db import connection
from probe import hold, record

from shop.api import signals, task
from workers import current_lease


def note(signal, sender, task_result, **_):
    connection.ensure_connection()  # refused on an event loop
    name = next(name for name, each in vars(signals).items() if each is signal)
    details = {"status": task_result.status, "errors": len(task_result.errors)}
    record(name, id=task_result.id, sender=sender.__name__, **details)
    is_upset = task_result.kwargs.get("upset_receivers") and name != "task_enqueued"
    if is_upset and not current_lease().failures:
        raise RuntimeError("a receiver is broken")


for each in (signals.task_enqueued, signals.task_started, signals.task_finished):
    each.connect(note)


def undeclared():
    record("trespass")


@task
def echo(*args, **kwargs):
    record("echo", args=args, queue=current_lease().queue)
    return args, kwargs


@task(takes_context=True)
async def aecho(context, items):
    items.append("changed")
    return context.task_result.id, context.task_result.status, context.attempt


@task
def held():
    hold()


@task(takes_context=True)
def flaky(context, failures):
    current_lease().progress("its own")
    if context.attempt <= failures:
        raise (KeyError, ValueError)[context.attempt % 2](f"attempt {context.attempt}")
    return context.attempt, len(context.task_result.errors)


@task
def verbose():
    raise ValueError("\x01é" * 100_000)


@task
def unstorable():
    return object()


@task
def rejecting():
    current_lease().reject("not for us")


@task
async def slow():
    await asyncio.sleep(60)


@task
def stuck():
    time.sleep(60)


@task(takes_context=True)
def crashing(context, crashes):
    if context.attempt <= crashes:
        os._exit(1)
    return context.attempt
