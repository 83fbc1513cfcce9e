"""A Django shop. Its orders enqueue through the outbox, and its users set when they get a digest.

export DJANGO_SETTINGS_MODULE=examples.django_shop.settings
python -m django migrate --run-syncdb
python -m django workqueue
python -m django runserver
curl localhost:8000/orders -d item=kettle
curl localhost:8000/orders/1
curl localhost:8000/digests/ada -d cron="0 8 * * *" -d tz=Europe/Rome
python -m django workqueue schedules list digests
"""
