"""Public defaults and limits of the engine. They are in their own module so that clients need not import Numba."""

from typing import Literal

DEFAULT_CONFIDENCE = 0.45  # yields 1 to 2 false positives per 100 images without faces
HIGH_CONFIDENCE = 0.9  # faces with at least this confidence are sorted first
MIN_FACE_LIMIT_PX = 12  # smallest accepted value of `min_face`
DEFAULT_COMPONENTS = 128
MAX_COMPONENTS = 2048
REPORTED_EIGENFACE_COUNT = 10  # later eigenvalues are nearly equal, so the order of their eigenfaces is unstable
MAX_CLUSTERS = 32
MIN_CLUSTER_SIZE = 16  # faces per cluster; the thesis reports that 13 is insufficient
MIN_CODE_BYTES = 16
MAX_CODE_BYTES = 1024
DENSE_POINT_COUNT = 98
DENSE_POINT_COLUMNS = [f"point{index}_{axis}" for index in range(DENSE_POINT_COUNT) for axis in "xy"]  # in a CSV file

# These are not `type` statements, because pydantic would then add named schemas to the OpenAPI document.
QualityIssue = Literal["turned", "small", "blurred", "covered", "dark", "bright", "cut_off", "doubtful", "eyes_closed"]
Rotation = Literal[0, 90, 180, 270]
# The initialisation of k-means. "leader" is farthest-first traversal. "best" tries both other methods and keeps the
# fit with the lowest distortion.
InitMethod = Literal["best", "leader", "random"]
