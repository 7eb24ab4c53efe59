"""The routes that start imports, and that list, show and cancel jobs."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.concurrency import run_in_threadpool

from facespace.app.api.bodies import receive_file
from facespace.app.api.dependencies import AppState, Gallery, get_gallery
from facespace.app.api.error_codes import (
    BODY_CODES,
    JOB_SUBMISSION_CODES,
)
from facespace.app.api.openapi import FILE_SCHEMA, describe_request_body
from facespace.app.api.options import describe_query_parameters, parse_query
from facespace.app.api.routes.admin.urls import PREFIX, describe_gallery_problems
from facespace.app.gallery.options import (
    CollectionQuery,
    ImportQuery,
    ResultsQuery,
)
from facespace.app.gallery.pagination import Page, PageQuery
from facespace.app.gallery.results import (
    FileResult,
    Job,
    Started,
)
from facespace.app.gallery.zip_spool import create_spool_file
from facespace.app.limits import MAX_ZIP_BYTES

router = APIRouter(prefix=PREFIX, tags=["jobs"])


class _ImportOptions(CollectionQuery, ImportQuery):
    pass


_ZIP_BODY = describe_request_body(raw="application/zip", form={"file": FILE_SCHEMA}) | describe_query_parameters(
    _ImportOptions
)


@router.post(
    "/faces/import",
    status_code=202,
    responses=describe_gallery_problems(*BODY_CODES, *JOB_SUBMISSION_CODES, "not_a_zip"),
    openapi_extra=_ZIP_BODY,
)
async def import_faces(state: AppState, request: Request) -> Started:
    """Start a job that enrols every image in a zip file."""
    query = parse_query(request, _ImportOptions)
    with create_spool_file(state.settings.imports_dir) as file:
        options = query.merge_fields(await receive_file(request, MAX_ZIP_BYTES, file))
        return await run_in_threadpool(get_gallery(request, options.collection).submit_import, file, options)


@router.get("/jobs")
def list_jobs(gallery: Gallery, query: Annotated[PageQuery, Query()]) -> Page[Job]:
    """List the jobs, newest first. The service's admin key lists those of all collections, unless it names one."""
    return gallery.list_jobs(query)


@router.get("/jobs/{id}", responses=describe_gallery_problems("unknown_job"))
def show_job(gallery: Gallery, id: str) -> Job:
    """Return a job's status. Once it is reported as ended, its model is being served and its zip file is deleted."""
    return gallery.get_job(id)


@router.delete("/jobs/{id}", responses=describe_gallery_problems("unknown_job", "job_ended", "storage_full"))
def cancel_job(gallery: Gallery, id: str) -> Job:
    """Cancel a job. A cancelled retrain changes nothing, and a cancelled import keeps the faces already enrolled."""
    return gallery.cancel_job(id)


@router.get("/jobs/{id}/results", name="job_results", responses=describe_gallery_problems("unknown_job"))
def list_job_results(gallery: Gallery, id: str, query: Annotated[ResultsQuery, Query()]) -> Page[FileResult]:
    """List the outcome of each file of an import, in archive order."""
    return gallery.list_job_results(id, query)
