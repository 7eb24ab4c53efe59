"""A detector that calls any service that implements `POST /v1/locate`."""

import httpx2

from facespace.app.evaluation.detections import DetectionRecord, Detector


def make_http_detector(client: httpx2.Client, **options: float) -> Detector:
    """Return a detector that posts a multipart form to /v1/locate, the only request that peer detectors support."""

    def detect_faces(content: bytes) -> list[DetectionRecord]:
        response = client.post("/v1/locate", files={"image": content}, params=options)
        return list(response.raise_for_status().json()["faces"])

    return detect_faces
