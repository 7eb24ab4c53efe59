"""The routes that group unlabelled faces by person, and that list, name and merge the groups."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.concurrency import run_in_threadpool

from facespace.app.api.bodies import read_json
from facespace.app.api.dependencies import Gallery
from facespace.app.api.error_codes import BODY_CODES, JOB_SUBMISSION_CODES, MATCHING_CODES
from facespace.app.api.openapi import describe_request_body
from facespace.app.api.routes.admin.urls import PREFIX, describe_gallery_problems
from facespace.app.gallery.options import GroupsQuery, Reassignment
from facespace.app.gallery.pagination import Page
from facespace.app.gallery.results import FaceGroup, ReassignedFaces, Started

router = APIRouter(prefix=PREFIX, tags=["gallery"])


@router.post(
    "/faces/group", status_code=202, responses=describe_gallery_problems(*JOB_SUBMISSION_CODES, *MATCHING_CODES)
)
def group_faces(gallery: Gallery) -> Started:
    """Start a job that groups the unnamed faces by person. Existing groups keep their ids and their faces."""
    return gallery.start_grouping()


@router.get("/groups")
def list_groups(gallery: Gallery, query: Annotated[GroupsQuery, Query()]) -> Page[FaceGroup]:
    """List the groups, largest first."""
    return gallery.list_groups(query)


@router.patch(
    "/faces",
    responses=describe_gallery_problems(*BODY_CODES, "unknown_group", "storage_full"),
    openapi_extra=describe_request_body(json=Reassignment),
)
async def reassign_group(gallery: Gallery, group: str, request: Request) -> ReassignedFaces:
    """Assign every face of `group` to a person, or move them to another group or out of every group."""
    return await run_in_threadpool(gallery.reassign_group, group, await read_json(request, Reassignment))
