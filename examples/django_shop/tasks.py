from django.utils import timezone

from examples.django_shop.models import Order
from workers import Queue

# The message is the row's key, so the handler reads the row as it is by then.
shipments = Queue("shipments", int)


@shipments.consumer(processes=2, backoff="1s", max_attempts=10)
def ship(order_id: int) -> None:
    # Once it has shipped the filter matches nothing, so a second delivery does no harm.
    Order.objects.filter(pk=order_id, shipped_at=None).update(shipped_at=timezone.now())
