from django.utils import timezone

from examples.django_shop.models import Order

try:
    from django.tasks import task
except ImportError:  # before Django 6
    from django_tasks import task


@task
def ship(order_id: int) -> str:
    # Once it has shipped the filter matches nothing, so a second delivery does no harm.
    Order.objects.filter(pk=order_id, shipped_at=None).update(shipped_at=timezone.now())
    return f"parcel-{order_id}"
