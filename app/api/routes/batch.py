"""The batch endpoint, which processes multiple images in one request."""

import asyncio
from dataclasses import dataclass
from typing import Any, Self

from fastapi import Request, Response
from pydantic import BaseModel, Field, model_validator
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool

from facespace.app.api.dependencies import get_app_state
from facespace.app.api.image_requests import open_uploaded_image
from facespace.app.api.model_lookup import get_model, open_search, pin_model
from facespace.app.api.problems import Problem
from facespace.app.api.uploads import IMAGE_BATCH, UploadedImage, receive_upload
from facespace.app.gallery.identification import FaceMatches, GallerySearch
from facespace.app.imaging.cost import Workload
from facespace.app.library import operations
from facespace.app.library.options import EncodeOptions, IdentifyOptions
from facespace.app.library.results import (
    EmbeddedFace,
    EncodedFace,
    FacesReply,
    ImageInfo,
    LocatedFace,
    ModelId,
    NamedFace,
)
from facespace.app.runtime.admission import Admission
from facespace.app.runtime.engine_job import EngineJob
from facespace.core.errors import FacespaceError
from facespace.models.model import Model


class BatchQuery(IdentifyOptions, EncodeOptions):
    encode: bool = Field(False, description="Encode the faces too. `components`, `code_bytes` or `cluster` implies it.")
    embed: bool = Field(False, description="Add the fields of `embed`.")
    identify: bool = Field(False, description="Add the fields of `identify`, which requires a key.")

    @model_validator(mode="after")
    def _check_identify_options(self) -> Self:
        if not self.identify and self.model_fields_set & {"collection", "false_match_rate"}:
            raise ValueError("`collection` and `false_match_rate` apply only with `identify=true`")
        return self

    @property
    def should_encode(self) -> bool:
        return bool(self.encode or self.components or self.code_bytes or self.cluster)


class BatchFaces(BaseModel):
    image: ImageInfo
    faces: list[EncodedFace | EmbeddedFace | NamedFace | LocatedFace]


class BatchError(BaseModel):
    error: Problem = Field(description="The error that a single request with this image would have returned.")


class BatchReply(BaseModel):
    model: ModelId
    space: str | None = Field(None, description="With `embed`, the id of the embedding space.")
    results: list[BatchFaces | BatchError] = Field(description="One result per image, in request order.")


async def handle_batch_request(request: Request) -> Response:
    """Run the requested operations on every image in `request`. An error in one image does not fail the others."""
    state = get_app_state(request)
    async with receive_upload(request, BatchQuery, IMAGE_BATCH) as upload:
        options = upload.options
        model = await get_model(state, request, options.model)
        operations.resolve_component_count(model, options)
        if options.dense_landmarks:
            operations.require_landmarker(model, "dense_landmarks")
        header = {"model": model.id}
        if options.embed:
            operations.require_matcher(model)
            header["space"] = model.space_id
        search = None
        if options.identify:
            search = await open_search(request, options.collection, model.id, options.false_match_rate)
        batch = _Batch(state.admission, model, options, search, state.keys.is_admin(request))
        with state.admission.admit_batch():
            results = await asyncio.gather(*map(batch.process_image, upload.images))
    if options.should_encode:
        await pin_model(state, model)
    content = b'%s,"results":[%s]}' % (to_json(header).removesuffix(b"}"), b",".join(results))
    return Response(content, media_type="application/json")


@dataclass(frozen=True)
class _Batch:
    """The state that the images of one request share. `search` is None unless `options.identify` is set."""

    admission: Admission
    model: Model
    options: BatchQuery
    search: GallerySearch | None
    include_candidates: bool

    async def process_image(self, image: UploadedImage) -> bytes:
        """Return the result or the error for `image` as JSON. Result objects need ten times the memory."""
        try:
            if not (search := self.search):
                return await self.admission.run_batch_job(
                    lambda job: _serialise_results(self._run_operations(job, image)[0]), "reply"
                )
            results, matches = await self.admission.run_batch_job(lambda job: self._run_operations(job, image), "match")
        except FacespaceError as error:
            return to_json(BatchError(error=Problem.from_error(error)))
        assert matches
        return await run_in_threadpool(
            lambda: _serialise_results(
                [*results, search.resolve_person_names(matches, include_candidates=self.include_candidates)]
            )
        )

    def _run_operations(self, job: EngineJob, image: UploadedImage) -> tuple[list[FacesReply[Any]], FaceMatches | None]:
        """Run the steps that need only the engine. Return the finished results, and the matches for `identify`."""
        options = self.options
        if not (options.should_encode or options.embed or self.search):
            source_image = open_uploaded_image(job, image, options, Workload.LOCATE)
            return [operations.locate_faces(self.model, source_image, options)], None
        source_image = open_uploaded_image(job, image, options, Workload.GREY_CROPS)
        results: list[FacesReply[Any]] = []
        if options.should_encode:
            results.append(operations.encode_faces(self.model, source_image, options))
        if options.embed:
            results.append(operations.embed_faces(self.model, source_image, options))
        return results, self.search.match_faces(source_image, options) if self.search else None


def _serialise_results(results: list[FacesReply[Any]]) -> bytes:
    """Return `results`, which describe the same faces of one image, as one JSON object with the fields of all."""
    merged, *other_results = (result.model_dump(exclude={"model", "space"}, exclude_unset=True) for result in results)
    for other_result in other_results:
        for face, other_face in zip(merged["faces"], other_result["faces"], strict=True):
            face.update(other_face)
    return to_json(merged)
