"""The path of a request that carries images: parse the upload, look up the model, run one job and build a response."""

from collections.abc import Callable
from typing import get_args

from fastapi import Request, Response
from PIL import Image

from facespace.app.api.dependencies import get_app_state
from facespace.app.api.model_lookup import get_model, pin_model
from facespace.app.api.responses import add_server_timing, build_image_response, build_json_response
from facespace.app.api.state import State
from facespace.app.api.uploads import Upload, UploadedImage, receive_upload
from facespace.app.imaging.cost import Workload
from facespace.app.imaging.decode import SourceImage
from facespace.app.library.operations import build_search, requests_dense_landmarks
from facespace.app.library.options import EncodeOptions, LocateOptions, OutputFormat, SearchOptions
from facespace.app.library.results import Result
from facespace.app.runtime.engine_job import EngineJob
from facespace.models.model import Model

OUTPUT_MEDIA_TYPES = tuple(f"image/{name}" for name in get_args(OutputFormat))

type Operation[Options, Output] = Callable[[Model, SourceImage, Options], Output]


class OutputImageQuery(LocateOptions):
    format: OutputFormat = "jpeg"


def open_uploaded_image(
    job: EngineJob, image: UploadedImage, options: SearchOptions, workload: Workload
) -> SourceImage:
    """Open `image` on the engine thread of `job`, which then holds the resources for `options` and `workload`."""
    if workload is Workload.LOCATE and requests_dense_landmarks(options):
        workload = Workload.GREY_CROPS
    return job.open_image(image.read_file(), build_search(options), workload)


async def run_image_job[Options: SearchOptions, T](
    state: State,
    upload: Upload[Options],
    workload: Workload,
    function: Callable[[SourceImage], T],
    final_stage: str = "reply",
) -> T:
    """Call `function` with the single image of `upload` on an engine thread. It must not access the database."""
    (image,) = upload.images
    return await state.admission.run_job(
        lambda job: function(open_uploaded_image(job, image, upload.options, workload)), final_stage
    )


async def handle_json_request[Options: LocateOptions](
    request: Request, schema: type[Options], workload: Workload, operation: Operation[Options, Result]
) -> Response:
    """Run `operation` on the image and the `schema` options in `request`, and return its result as JSON."""
    return await _handle_request(
        request, schema, workload, operation, lambda result, options: build_json_response(result)
    )


async def handle_render_request[Options: OutputImageQuery](
    request: Request, schema: type[Options], workload: Workload, operation: Operation[Options, Image.Image]
) -> Response:
    """Run `operation` on the image and the `schema` options in `request`, and return its output image."""
    return await _handle_request(
        request, schema, workload, operation, lambda image, options: build_image_response(image, options.format)
    )


async def _handle_request[Options: LocateOptions, Output](
    request: Request,
    schema: type[Options],
    workload: Workload,
    operation: Operation[Options, Output],
    build_response: Callable[[Output, Options], Response],
) -> Response:
    state = get_app_state(request)
    async with receive_upload(request, schema) as upload:
        options = upload.options
        model = await get_model(state, request, options.model)
        response = await run_image_job(
            state, upload, workload, lambda image: build_response(operation(model, image, options), options)
        )
    if isinstance(options, EncodeOptions):
        await pin_model(state, model)
    return add_server_timing(response)
