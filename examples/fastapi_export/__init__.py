"""An export that a browser starts, follows, downloads or cancels, with no table of its own.

python -m supervisor --app examples.fastapi_export.tasks
uvicorn examples.fastapi_export.web:app
curl localhost:8000/exports --json '{"rows": 5000000}'
curl localhost:8000/exports/ID
curl localhost:8000/exports/ID/file
curl localhost:8000/exports/ID -X DELETE

With OTEL_EXPORTER_OTLP_ENDPOINT set for both programs, one trace covers the request and the task.
"""
