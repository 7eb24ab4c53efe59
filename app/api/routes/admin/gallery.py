"""The routes that enrol, search, list, rename and erase faces and people."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from facespace.app.api.bodies import read_json
from facespace.app.api.dependencies import AppState, Gallery, get_gallery
from facespace.app.api.error_codes import (
    BODY_CODES,
    DOMINANT_FACE_CODES,
    ERASURE_CODES,
    MATCHING_CODES,
    UPLOAD_CODES,
)
from facespace.app.api.image_requests import run_image_job
from facespace.app.api.model_lookup import open_search
from facespace.app.api.openapi import describe_file_response, describe_request_body
from facespace.app.api.routes.admin.urls import PREFIX, describe_gallery_problems
from facespace.app.api.uploads import build_openapi_extra, describe_image_body, receive_upload
from facespace.app.gallery.image_id import ImageId
from facespace.app.gallery.options import (
    CollectionQuery,
    EnrolQuery,
    FacesQuery,
    NearestQuery,
    PeopleQuery,
    Reassignment,
    Renaming,
)
from facespace.app.gallery.pagination import CountedPage
from facespace.app.gallery.person_name import StoredPersonName
from facespace.app.gallery.results import (
    Enrolled,
    EnrolledFaces,
    Erased,
    GalleryFace,
    GalleryPerson,
    Nearest,
)
from facespace.app.imaging.cost import Workload
from facespace.app.storage.literals import ErasurePolicy

router = APIRouter(prefix=PREFIX, tags=["gallery"])

_PersonInQuery = Annotated[StoredPersonName, Query()]
ModelsPolicy = Annotated[
    ErasurePolicy | None, Query(description="How to handle models that were trained on the erased faces.")
]
_ALREADY_ENROLLED_RESPONSE = {
    "model": Enrolled | EnrolledFaces,
    "description": "The face was enrolled already, for the same person. With `all_faces`, no face was new.",
}


class _EnrolOptions(CollectionQuery, EnrolQuery):
    pass


class _NearestOptions(CollectionQuery, NearestQuery):
    pass


@router.post(
    "/faces",
    name="enrol",
    status_code=201,
    responses={200: _ALREADY_ENROLLED_RESPONSE}
    | describe_gallery_problems(
        *UPLOAD_CODES, *DOMINANT_FACE_CODES, "matcher_unavailable", "face_already_enrolled", "storage_full"
    ),
    openapi_extra=build_openapi_extra(_EnrolOptions, describe_image_body("person", "image_id")),
)
async def enrol_face(state: AppState, request: Request, response: Response) -> Enrolled | EnrolledFaces:
    """Add the dominant face of an image, or all its faces, to the gallery. The model does not change."""
    async with receive_upload(request, _EnrolOptions) as upload:
        options = upload.options
        gallery = get_gallery(request, options.collection)
        faces = await run_image_job(
            state, upload, Workload.GREY_CROPS, lambda image: gallery.prepare_faces(image, options)
        )
        stored = await run_in_threadpool(gallery.store_faces, faces, options)
    response.status_code = 201 if stored.is_new else 200
    return stored.result


@router.post(
    "/faces/search",
    responses=describe_gallery_problems(*UPLOAD_CODES, *DOMINANT_FACE_CODES, *MATCHING_CODES),
    openapi_extra=build_openapi_extra(_NearestOptions),
)
async def search_faces(state: AppState, request: Request) -> Nearest:
    """Return the stored faces, with or without a person, that are most similar to the dominant face of an image."""
    async with receive_upload(request, _NearestOptions) as upload:
        options = upload.options
        search = await open_search(request, options.collection)
        template = await run_image_job(
            state, upload, Workload.GREY_CROPS, lambda image: search.compute_probe_template(image, options)
        )
    return await run_in_threadpool(search.find_nearest_faces, template, options)


@router.get("/faces")
def list_faces(gallery: Gallery, query: Annotated[FacesQuery, Query()]) -> CountedPage[GalleryFace]:
    """List the enrolled faces, oldest first."""
    return gallery.list_faces(query)


@router.get("/faces/{id}", responses=describe_gallery_problems("unknown_face"))
def show_face(gallery: Gallery, id: str) -> GalleryFace:
    return gallery.get_face(id)


@router.get(
    "/faces/{id}/image",
    name="face_image",
    response_class=Response,
    responses=describe_file_response("image/png", headers=("Cache-Control",))
    | describe_gallery_problems("unknown_face"),
)
def get_face_image(gallery: Gallery, id: str) -> Response:
    """Return the stored crop, which is greyscale and upright. The face square spans the central half of each side."""
    return Response(gallery.get_face_image(id), media_type="image/png", headers={"Cache-Control": "no-store"})


@router.patch(
    "/faces/{id}",
    responses=describe_gallery_problems(*BODY_CODES, "unknown_face", "unknown_group", "storage_full"),
    openapi_extra=describe_request_body(json=Reassignment),
)
async def reassign_face(gallery: Gallery, id: str, request: Request) -> Enrolled:
    """Assign the face to another person or group, or with null to none. Grouping never undoes this."""
    return await run_in_threadpool(gallery.reassign_face, id, await read_json(request, Reassignment))


@router.delete("/faces/{id}", responses=describe_gallery_problems(*ERASURE_CODES, "unknown_face", "learnt_by_models"))
def erase_face(gallery: Gallery, id: str, models: ModelsPolicy = None) -> Erased:
    """Erase the face and its records. Erasing a person's last face also erases the person."""
    return gallery.erase_face(id, models)


@router.delete("/faces", responses=describe_gallery_problems(*ERASURE_CODES, "unknown_face", "learnt_by_models"))
def erase_image(gallery: Gallery, image_id: Annotated[ImageId, Query()], models: ModelsPolicy = None) -> Erased:
    """Erase the faces and the records of an image, and each person who has no other face."""
    return gallery.erase_image(image_id, models)


@router.get("/people")
def list_people(gallery: Gallery, query: Annotated[PeopleQuery, Query()]) -> CountedPage[GalleryPerson]:
    """List people by name in natural order (2 before 10), ignoring case and accents."""
    return gallery.list_people(query)


@router.patch(
    "/people",
    name="rename_person_by_query",
    responses=describe_gallery_problems(
        *BODY_CODES, "unknown_person", "person_exists", "merge_target_missing", "storage_full"
    ),
    openapi_extra=describe_request_body(json=Renaming),
)
async def update_person(
    gallery: Gallery, person: _PersonInQuery, request: Request, merge: bool = False
) -> GalleryPerson:
    """Rename a person or replace their metadata. With `merge`, move their faces to an existing person."""
    renaming = await read_json(request, Renaming)
    renaming = renaming.model_copy(update={"merge": merge or renaming.merge})
    return await run_in_threadpool(gallery.update_person, person, renaming)


@router.delete(
    "/people",
    name="erase_person_by_query",
    responses=describe_gallery_problems(*ERASURE_CODES, "unknown_person", "learnt_by_models"),
)
def erase_person(gallery: Gallery, person: _PersonInQuery, models: ModelsPolicy = None) -> Erased:
    """Erase the person, their faces and their records."""
    return gallery.erase_person(person, models)
