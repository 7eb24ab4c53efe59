"""The names of the parts that can be trained separately. Importing this module loads no numerical code."""

from typing import Literal, get_args

Part = Literal["bank", "prefilter", "coarse", "wide", "fine", "detail", "calibration", "encoding"]
PARTS: tuple[Part, ...] = get_args(Part)
