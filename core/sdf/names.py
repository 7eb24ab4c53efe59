"""The names of the filter designs. They are separate from `design` so that importing them loads no numerical code."""

from typing import Literal, get_args

Design = Literal["sdf", "mvsdf", "mace", "mse-sdf", "optimal-mse-sdf", "minace", "mach"]
DESIGNS: tuple[Design, ...] = get_args(Design)
DEFAULT_DESIGN: Design = "mvsdf"
