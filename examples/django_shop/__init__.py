"""A Django view that enqueues a task on commit, and a task that uses the ORM in a worker.

export DJANGO_SETTINGS_MODULE=examples.django_shop.settings
python -m django migrate --run-syncdb
python -m django workqueue
python -m django runserver
curl localhost:8000/orders -d item=kettle
curl localhost:8000/orders/1
"""
