"""The OpenAPI operation ids, schema names and metric names of release 0.3.0 still exist.

Generated clients derive their module names from the operation ids, and their class names from the schema names.
"""

import re

# Maps each operation id of 0.3.0 to its HTTP method and path.
RELEASED_OPERATIONS = {
    "locate": ("POST", "/v1/locate"),
    "encode": ("POST", "/v1/encode"),
    "batch": ("POST", "/v1/batch"),
    "align": ("POST", "/v1/align"),
    "crop": ("POST", "/v1/crop"),
    "thumbnail": ("POST", "/v1/thumbnail"),
    "redact": ("POST", "/v1/redact"),
    "annotate": ("POST", "/v1/annotate"),
    "decode": ("POST", "/v1/decode"),
    "active_model": ("GET", "/v1/model"),
    "identify": ("POST", "/v1/identify"),
    "verify": ("POST", "/v1/verify"),
    "embed": ("POST", "/v1/embed"),
    "healthz": ("GET", "/healthz"),
    "readyz": ("GET", "/readyz"),
    "metrics": ("GET", "/metrics"),
    "enrol": ("POST", "/v1/admin/faces"),
    "list_faces": ("GET", "/v1/admin/faces"),
    "search_faces": ("POST", "/v1/admin/faces/search"),
    "show_face": ("GET", "/v1/admin/faces/{id}"),
    "reassign_face": ("PATCH", "/v1/admin/faces/{id}"),
    "erase_face": ("DELETE", "/v1/admin/faces/{id}"),
    "face_image": ("GET", "/v1/admin/faces/{id}/image"),
    "list_people": ("GET", "/v1/admin/people"),
    "rename_person_by_query": ("PATCH", "/v1/admin/people"),
    "erase_person_by_query": ("DELETE", "/v1/admin/people"),
    "update_model": ("POST", "/v1/admin/models/update"),
    "retrain_model": ("POST", "/v1/admin/models/retrain"),
    "list_models": ("GET", "/v1/admin/models"),
    "import_model": ("POST", "/v1/admin/models"),
    "show_model": ("GET", "/v1/admin/models/{id}"),
    "delete_model": ("DELETE", "/v1/admin/models/{id}"),
    "activate_model": ("POST", "/v1/admin/models/{id}/activate"),
    "export_model": ("GET", "/v1/admin/models/{id}/file"),
    "mean_face": ("GET", "/v1/admin/models/{id}/mean"),
    "eigenface": ("GET", "/v1/admin/models/{id}/eigenfaces/{index}"),
    "spectrum": ("GET", "/v1/admin/models/{id}/spectrum"),
    "import_faces": ("POST", "/v1/admin/faces/import"),
    "list_jobs": ("GET", "/v1/admin/jobs"),
    "show_job": ("GET", "/v1/admin/jobs/{id}"),
    "cancel_job": ("DELETE", "/v1/admin/jobs/{id}"),
    "job_results": ("GET", "/v1/admin/jobs/{id}/results"),
}
RELEASED_SCHEMA_NAMES = {
    "Activated",
    "BatchError",
    "BatchFaces",
    "BatchReply",
    "Box",
    "Candidate",
    "Chosen",
    "CountedPage_GalleryFace_",
    "CountedPage_GalleryPerson_",
    "EmbedReply",
    "EmbeddedFace",
    "EncodeReply",
    "EncodedFace",
    "Enrolled",
    "Erased",
    "FileResult",
    "GalleryFace",
    "GalleryPerson",
    "IdentifyReply",
    "ImageInfo",
    "Job",
    "Landmarks",
    "LocateReply",
    "LocatedFace",
    "ModelReply",
    "ModelVersion",
    "NamedFace",
    "NearFace",
    "Nearest",
    "Page_FileResult_",
    "Page_Job_",
    "Page_ModelVersion_",
    "Point",
    "Problem",
    "Quality",
    "Size",
    "Source",
    "Spectrum",
    "Stability",
    "Started",
    "Status",
    "Updated",
    "VerifyReply",
}
# Maps each metric name of 0.3.0 to its Prometheus type.
RELEASED_METRICS = {
    "facespace_requests_total": "counter",
    "facespace_request_duration_seconds": "histogram",
    "facespace_stage_duration_seconds": "histogram",
    "facespace_workers": "gauge",
    "facespace_connections": "gauge",
    "facespace_queue_length": "gauge",
    "facespace_upload_bytes": "gauge",
    "facespace_database_up": "gauge",
    "facespace_gallery_faces": "gauge",
    "facespace_gallery_people": "gauge",
    "facespace_model_info": "gauge",
    "facespace_build_info": "gauge",
}


def test_openapi_document_keeps_released_operation_ids(client):
    paths = client.get("/openapi.json").json()["paths"]
    operations = {
        operation["operationId"]: (method.upper(), path)
        for path, path_item in paths.items()
        for method, operation in path_item.items()
    }
    assert {operation_id: operations.get(operation_id) for operation_id in RELEASED_OPERATIONS} == RELEASED_OPERATIONS


def test_openapi_document_keeps_released_schema_names(client):
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    assert RELEASED_SCHEMA_NAMES - schemas.keys() == set()


def test_metrics_keep_released_names_and_types(client):
    metric_types = dict(re.findall(r"^# TYPE (\S+) (\S+)$", client.get("/metrics").text, re.MULTILINE))
    assert {name: metric_types.get(name) for name in RELEASED_METRICS} == RELEASED_METRICS
