"""The web process. FastAPI opens a span for each request, and `aenqueue` carries it onward.

Ids can be guessed, so an app with users must also check whose export each one is.
"""

from typing import Annotated

from fastapi import Body, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse

from examples.fastapi_export.tasks import FOLDER, export_orders
from workers import RedisUnavailableError, TaskFailedError, TaskState, UnknownMessageError

app = FastAPI(telemetry={"auto_configure": True})


@app.post("/exports", status_code=202)
async def start(rows: Annotated[int, Body(embed=True, ge=1, le=50_000_000)]) -> dict[str, str]:
    handle = await export_orders.aenqueue(rows)
    return {"id": handle.id}


@app.get("/exports/{id}")
async def follow(id: str) -> TaskState:
    return await export_orders.handle(id).astate()


@app.get("/exports/{id}/file")
async def download(id: str) -> FileResponse:
    try:
        export = await export_orders.handle(id).aresult(timeout=20)
    except TimeoutError:
        raise HTTPException(409, "the export is not finished yet") from None
    except TaskFailedError as error:
        raise HTTPException(410, f"the export is {error.state.status}") from None
    return FileResponse(FOLDER / export.file, filename="orders.csv")


@app.delete("/exports/{id}")
async def cancel(id: str) -> dict[str, bool]:
    return {"cancelled": await export_orders.handle(id).acancel()}


@app.exception_handler(UnknownMessageError)
def unknown(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": "no such export"}, 404)


@app.exception_handler(RedisUnavailableError)
def unavailable(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": "try again shortly"}, 503, {"Retry-After": "5"})
