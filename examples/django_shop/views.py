from django.db import transaction
from django.forms import modelform_factory
from django.http import Http404, HttpRequest, JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import path
from django.views.decorators.http import require_http_methods, require_POST

from examples.django_shop.models import Order
from examples.django_shop.tasks import digests, send_digest, ship

try:
    from django.tasks.exceptions import TaskResultDoesNotExist
except ImportError:  # before Django 6
    from django_tasks.exceptions import TaskResultDoesNotExist

OrderForm = modelform_factory(Order, fields=["item"])


@require_POST
@transaction.atomic
def place_order(request: HttpRequest) -> JsonResponse:
    form = OrderForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    order = form.save()
    order.task_id = ship.enqueue(order.pk).id  # the outbox sends it if this transaction commits
    order.save(update_fields=["task_id"])
    return JsonResponse({"id": order.pk}, status=201)


def show_order(request: HttpRequest, pk: int) -> JsonResponse:
    try:
        result = ship.get_result(get_object_or_404(Order, pk=pk).task_id)
    except TaskResultDoesNotExist:
        raise Http404("a result is kept for a day") from None
    parcel = result.return_value if result.status == "SUCCESSFUL" else None
    return JsonResponse({"status": result.status, "attempts": result.attempts, "parcel": parcel})


@require_http_methods(["POST", "DELETE"])
def edit_digest(request: HttpRequest, reader: str) -> JsonResponse:
    if request.method == "DELETE":
        return JsonResponse({"deleted": digests.schedules.delete(reader)})
    cron, tz = request.POST.get("cron", ""), request.POST.get("tz", "UTC")
    try:
        digests.schedules.set(reader, send_digest.prepare(reader), cron=cron, tz=tz)
    except ValueError as error:
        return JsonResponse({"error": str(error)}, status=400)
    return JsonResponse({"next": digests.schedules.get(reader).next})


urlpatterns = [
    path("orders", place_order),
    path("orders/<int:pk>", show_order),
    path("digests/<slug:reader>", edit_digest),
]
