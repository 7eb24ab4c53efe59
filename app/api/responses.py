"""Conversion of results and output images to HTTP responses."""

from collections.abc import Mapping
from typing import Any

from fastapi import Response
from PIL import Image

from facespace.app.imaging import render
from facespace.app.library.results import Result
from facespace.app.runtime import request_context


def build_json_response(result: Result) -> Response:
    return Response(result.model_dump_json(exclude_unset=True), media_type="application/json")


def build_info_headers(info: Mapping[Any, str]) -> dict[str, str]:
    return {f"facespace-{name}": value for name, value in info.items()}


def build_image_response(image: Image.Image, output_format: str = "png") -> Response:
    """Encode `image` in `output_format`, with each item of its `info` as a `Facespace-*` header."""
    headers = build_info_headers(image.info)
    return Response(render.encode_image(image, output_format), media_type=f"image/{output_format}", headers=headers)


def add_server_timing(response: Response) -> Response:
    """Add the stage durations of the current request's last job to `response`, and return it."""
    durations_s = request_context.current.get().timings[-1]
    server_timing = ", ".join([f"{stage};dur={1000 * duration_s:.3f}" for stage, duration_s in durations_s.items()])
    response.raw_headers.append((b"server-timing", server_timing.encode()))
    return response
