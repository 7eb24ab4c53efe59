"""The liveness probe, the readiness probe and the metrics endpoint."""

from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel

from facespace.app.api.dependencies import METRICS_KEY, AppState
from facespace.app.api.metrics import render_metrics
from facespace.app.api.problems import describe_problems
from facespace.app.errors import RequestError

router = APIRouter()


class Status(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/healthz", name="healthz")
async def check_liveness() -> Status:
    """Return 200 while the process is running."""
    return Status()


@router.get("/readyz", name="readyz", responses=describe_problems("warming_up", "storage_unavailable"))
async def check_readiness(state: AppState) -> Status:
    """Return 200 once every worker has completed warm-up and can serve requests with the active model."""
    if state.warm_up_future.done():
        state.warm_up_future.result()
        state.model_cache.require_initialised()
        if state.template_cache.is_loaded and all(slot.has_started for slot in state.memory.other_slots):
            return Status()
    raise RequestError("warming_up", "the engine is compiling or the gallery is loading; try again in a second")


@router.get(
    "/metrics",
    name="metrics",
    response_class=PlainTextResponse,
    dependencies=[METRICS_KEY],
    responses=describe_problems("unauthorized", "forbidden"),
)
async def get_metrics(state: AppState) -> Response:
    """Return Prometheus metrics summed over all workers. Non-local callers need the metrics key or the admin key."""
    return Response(await render_metrics(state), media_type=CONTENT_TYPE_PLAIN_0_0_4)
