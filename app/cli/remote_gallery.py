"""The methods of `GalleryService` that commands use, implemented as requests to a running service."""

from collections.abc import Iterable
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from facespace.app.client.connection import Connection, QueryParameters, parse_response
from facespace.app.gallery.options import (
    EnrolQuery,
    FacesQuery,
    GroupsQuery,
    ImportQuery,
    KeyRequest,
    NearestQuery,
    PeopleQuery,
    Reassignment,
    Renaming,
    ResultsQuery,
    Retraining,
    VerifyQuery,
)
from facespace.app.gallery.pagination import CountedPage, Page, PageQuery
from facespace.app.gallery.results import (
    Activated,
    Chosen,
    Collection,
    Enrolled,
    EnrolledFaces,
    Erased,
    FaceGroup,
    FileResult,
    GalleryFace,
    GalleryPerson,
    IssuedKey,
    Job,
    ModelVersion,
    Nearest,
    ReassignedFaces,
    Spectrum,
    Started,
    Stored,
    StoredKey,
    Updated,
)
from facespace.app.library.options import IdentifyOptions
from facespace.app.library.results import IdentifyReply, ModelReply, VerifyReply
from facespace.app.storage.literals import ErasurePolicy
from facespace.core.errors import FacespaceError


class RemoteGallery:
    def __init__(self, connection: Connection, collection: str | None) -> None:
        self._connection = connection
        self._collection = collection

    def list_collections(self, query: PageQuery) -> Page[Collection]:
        return self._request(Page[Collection], "GET", "admin/collections", _dump_options(query))

    def create_collection(self, name: str) -> Stored[Collection]:
        response = self._send_request("PUT", _build_path("collections", name), idempotent=True)
        return Stored(parse_response(Collection, response), response.status_code == HTTPStatus.CREATED)

    def erase_collection(self, name: str, policy: ErasurePolicy | None) -> Erased:
        return self._request(Erased, "DELETE", _build_path("collections", name), {"models": policy})

    def list_keys(self, collection: str, query: PageQuery) -> Page[StoredKey]:
        path = _build_path("collections", collection, "keys")
        return self._request(Page[StoredKey], "GET", path, _dump_options(query))

    def create_key(self, collection: str, request: KeyRequest) -> IssuedKey:
        path = _build_path("collections", collection, "keys")
        return self._request(IssuedKey, "POST", path, json=_dump_options(request))

    def revoke_key(self, collection: str, key_id: str) -> None:
        self._send_request("DELETE", _build_path("collections", collection, "keys", key_id))

    def list_people(self, query: PeopleQuery) -> CountedPage[GalleryPerson]:
        return self._request(CountedPage[GalleryPerson], "GET", "admin/people", _dump_options(query))

    def update_person(self, person: str, renaming: Renaming) -> GalleryPerson:
        return self._request(GalleryPerson, "PATCH", "admin/people", {"person": person}, json=_dump_options(renaming))

    def erase_person(self, person: str, policy: ErasurePolicy | None) -> Erased:
        return self._request(Erased, "DELETE", "admin/people", {"person": person, "models": policy})

    def enrol_faces(self, content: bytes, options: EnrolQuery) -> Stored[Enrolled | EnrolledFaces]:
        query = _dump_options(options)
        # A name or a path in the URL would appear in a proxy's log.
        form = {name: query.pop(name, None) or "" for name in ("person", "image_id")}
        response = self._send_request("POST", "admin/faces", query, files=_build_files(content), data=form)
        result = parse_response(EnrolledFaces, response) if options.all_faces else parse_response(Enrolled, response)
        return Stored(result, response.status_code == HTTPStatus.CREATED)

    def identify_faces(self, content: bytes, options: IdentifyOptions, *, include_candidates: bool) -> IdentifyReply:
        """Identify the faces in `content`. The connection's key determines whether candidates are included."""
        query = _dump_options(options)
        return self._request(IdentifyReply, "POST", "identify", query, idempotent=True, files=_build_files(content))

    def verify_person(self, content: bytes, options: VerifyQuery) -> VerifyReply:
        query = _dump_options(options)
        form = {"person": query.pop("person")}
        files = _build_files(content)
        return self._request(VerifyReply, "POST", "verify", query, idempotent=True, files=files, data=form)

    def search_faces(self, content: bytes, options: NearestQuery) -> Nearest:
        query = _dump_options(options)
        return self._request(Nearest, "POST", "admin/faces/search", query, idempotent=True, files=_build_files(content))

    def list_faces(self, query: FacesQuery) -> CountedPage[GalleryFace]:
        return self._request(CountedPage[GalleryFace], "GET", "admin/faces", _dump_options(query))

    def get_face(self, face_id: str) -> GalleryFace:
        return self._request(GalleryFace, "GET", _build_path("faces", face_id))

    def get_face_image(self, face_id: str) -> bytes:
        return self._send_request("GET", _build_path("faces", face_id, "image")).content

    def reassign_face(self, face_id: str, reassignment: Reassignment) -> Enrolled:
        return self._request(Enrolled, "PATCH", _build_path("faces", face_id), json=_dump_options(reassignment))

    def erase_face(self, face_id: str, policy: ErasurePolicy | None) -> Erased:
        return self._request(Erased, "DELETE", _build_path("faces", face_id), {"models": policy})

    def erase_image(self, image_id: str, policy: ErasurePolicy | None) -> Erased:
        return self._request(Erased, "DELETE", "admin/faces", {"image_id": image_id, "models": policy})

    def start_grouping(self) -> Started:
        return self._request(Started, "POST", "admin/faces/group")

    def list_groups(self, query: GroupsQuery) -> Page[FaceGroup]:
        return self._request(Page[FaceGroup], "GET", "admin/groups", _dump_options(query))

    def reassign_group(self, group_id: str, reassignment: Reassignment) -> ReassignedFaces:
        query = {"group": group_id}
        return self._request(ReassignedFaces, "PATCH", "admin/faces", query, json=_dump_options(reassignment))

    def import_zip(self, chunks: Iterable[bytes], options: ImportQuery) -> Started:
        self.list_jobs(PageQuery(limit=1))  # Verify the key before uploading.
        return self._request(Started, "POST", "admin/faces/import", _dump_options(options), content=chunks)

    def list_jobs(self, query: PageQuery) -> Page[Job]:
        return self._request(Page[Job], "GET", "admin/jobs", _dump_options(query))

    def get_job(self, job_id: str) -> Job:
        return self._request(Job, "GET", _build_path("jobs", job_id))

    def cancel_job(self, job_id: str) -> Job:
        return self._request(Job, "DELETE", _build_path("jobs", job_id))

    def list_job_results(self, job_id: str, query: ResultsQuery) -> Page[FileResult]:
        return self._request(Page[FileResult], "GET", _build_path("jobs", job_id, "results"), _dump_options(query))

    def list_models(self, query: PageQuery) -> Page[ModelVersion]:
        return self._request(Page[ModelVersion], "GET", "admin/models", _dump_options(query))

    def get_model_record(self, model_id: str) -> ModelVersion:
        return self._request(ModelVersion, "GET", _build_path("models", model_id))

    def get_active_model_id(self) -> str:
        return self._request(ModelReply, "GET", "model").id

    def update_model(self) -> Updated:
        return self._request(Updated, "POST", "admin/models/update")

    def retrain_model(self, options: Retraining) -> Started:
        return self._request(Started, "POST", "admin/models/retrain", json=_dump_options(options))

    def activate_model(self, model_id: str) -> Activated:
        return self._request(Activated, "POST", _build_path("models", model_id, "activate"))

    def delete_model(self, model_id: str) -> None:
        self._send_request("DELETE", _build_path("models", model_id))

    def import_model(self, chunks: Iterable[bytes]) -> Stored[Chosen]:
        response = self._send_request("POST", "admin/models", content=chunks)
        return Stored(parse_response(Chosen, response), response.status_code == HTTPStatus.CREATED)

    def export_model(self, model_id: str) -> bytes:
        return self._send_request("GET", _build_path("models", model_id, "file")).content

    def draw_eigenface(self, model_id: str, index: int | None) -> bytes:
        resource = ["mean"] if index is None else ["eigenfaces", str(index)]
        return self._send_request("GET", _build_path("models", model_id, *resource)).content

    def get_spectrum(self, model_id: str) -> Spectrum:
        return self._request(Spectrum, "GET", _build_path("models", model_id, "spectrum"))

    def _send_request(
        self, method: str, path: str, query: QueryParameters | None = None, **keywords: Any
    ) -> httpx.Response:
        """Call `Connection.send_request`, adding the selected collection to `query`."""
        parameters = {**(query or {}), "collection": self._collection}
        return self._connection.send_request(method, path, parameters, **keywords)

    def _request[ResultT: BaseModel](self, result_type: type[ResultT], *arguments: Any, **keywords: Any) -> ResultT:
        """Call `_send_request` with `arguments` and `keywords`, and parse the response as `result_type`."""
        return parse_response(result_type, self._send_request(*arguments, **keywords))


def _dump_options(options: BaseModel) -> dict[str, object]:
    return options.model_dump(exclude_unset=True)


def _build_files(content: bytes) -> dict[str, tuple[str, bytes]]:
    return {"image": ("photo", content)}


def _build_path(*segments: str) -> str:
    """Return the path of an admin resource, with each of `segments` percent-encoded."""
    for segment in segments:
        if segment in ("", ".", ".."):
            raise FacespaceError(f"{segment!r} is not a valid id")
    return "/".join(["admin", *(quote(segment, safe="") for segment in segments)])
