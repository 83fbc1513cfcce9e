from django.utils import timezone

from examples.django_shop.models import Order
from workers import TaskQueue

try:
    from django.tasks import task
except ImportError:  # before Django 6
    from django_tasks import task

# Django's own tasks have no schedules.
digests = TaskQueue("digests")


@task
def ship(order_id: int) -> str:
    # Once it has shipped the filter matches nothing, so a second delivery does no harm.
    Order.objects.filter(pk=order_id, shipped_at=None).update(shipped_at=timezone.now())
    return f"parcel-{order_id}"


@digests.task
def send_digest(reader: str) -> None:
    print(f"{reader}: {Order.objects.exclude(shipped_at=None).count()} orders have shipped")
