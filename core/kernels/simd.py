"""SIMD operations in LLVM IR, for the loops that Numba cannot auto-vectorise.

A quad is four consecutive bytes. A dot-product instruction reduces one quad of inputs and one quad of weights to a
32-bit accumulator lane.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba.core import cgutils
from numba.core.registry import cpu_target

LANES = 16
# The target that Numba compiles for.
_TARGET_TRIPLE, _CPU_NAME, _FEATURE_STRING = cpu_target.target_context.codegen().magic_tuple()
_IS_ARM = _TARGET_TRIPLE.startswith(("aarch64", "arm64"))
# `add_products` subtracts this from each unsigned input byte, because ARM multiplies only signed bytes.
INPUT_OFFSET = 128 if _IS_ARM else 0

I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
I32_VECTOR = ir.VectorType(I32, LANES)
F32_VECTOR = ir.VectorType(ir.FloatType(), LANES)
I8_VECTOR = ir.VectorType(I8, 4 * LANES)  # one quad per lane
_I16_VECTOR = ir.VectorType(I16, 2 * LANES)

QUADS_PER_GROUP = 4  # maximum number of quads per lane in one call of `add_products`


def _detect_cpu_features() -> list[str]:
    """Return the LLVM feature flags of the target CPU.

    On ARM most features are implied by the CPU name and are not listed, so this compiles a probe function and checks
    whether LLVM emits the dot-product instruction.
    """
    if not _IS_ARM:
        return list(_FEATURE_STRING.split(","))
    probe_ir = """define i32 @sum(<16 x i8> %bytes) {
        %words = sext <16 x i8> %bytes to <16 x i32>
        %squares = mul <16 x i32> %words, %words
        %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %squares)
        ret i32 %sum }"""
    target_machine = binding.Target.from_triple(_TARGET_TRIPLE).create_target_machine(_CPU_NAME, _FEATURE_STRING)
    return ["+dotprod"] if "sdot" in target_machine.emit_assembly(binding.parse_assembly(probe_ir)) else []


class DotProductConfig(NamedTuple):
    """The multiply-add instruction of a CPU, and the accumulator tile that fits its registers with the operands."""

    quad_count: int  # quads per lane in one call of `add_products`
    position_count: int  # output positions per tile
    vector_count: int = 1  # maximum number of I32_VECTOR accumulators per position
    intrinsic: tuple[str, int] | None = None  # name of the dot-product intrinsic, and its register width in bits


_CONFIGS_BY_FEATURE = {  # in order of preference
    "+avx512vnni": DotProductConfig(1, 8, 3, ("x86.avx512.vpdpbusd.512", 512)),
    "+avxvnni": DotProductConfig(1, 6, 1, ("x86.avx512.vpdpbusd.256", 256)),
    "+dotprod": DotProductConfig(1, 6, 1, ("aarch64.neon.sdot.v4i32.v16i8", 128)),
    "+avx2": DotProductConfig(QUADS_PER_GROUP, 6),
}
_CPU_FEATURES = _detect_cpu_features()
DOT_PRODUCT_CONFIG = next(
    (config for feature, config in _CONFIGS_BY_FEATURE.items() if feature in _CPU_FEATURES),
    DotProductConfig(QUADS_PER_GROUP, 2),
)


def load_unaligned(builder: Any, pointer: Any, offset: Any, value_type: Any) -> Any:
    """Load a value of `value_type` from `offset` elements after `pointer`."""
    return builder.load(builder.bitcast(builder.gep(pointer, [offset]), value_type.as_pointer()), align=1)


def store_unaligned(builder: Any, pointer: Any, offset: Any, value: Any) -> None:
    """Store `value` at `offset` elements after `pointer`."""
    builder.store(value, builder.bitcast(builder.gep(pointer, [offset]), value.type.as_pointer()), align=1)


def broadcast_scalar(builder: Any, value: Any) -> Any:
    """Return a vector of `LANES` copies of `value`."""
    vector = builder.insert_element(ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined), value, I32(0))
    return _shuffle_lanes(builder, vector, vector, [0] * LANES)


def concatenate_vectors(builder: Any, vectors: list[Any]) -> Any:
    """Concatenate 1, 2 or 4 `vectors` of the same type."""
    if len(vectors) == 1:
        return vectors[0]
    first_half = concatenate_vectors(builder, vectors[: len(vectors) // 2])
    second_half = concatenate_vectors(builder, vectors[len(vectors) // 2 :])
    return _shuffle_lanes(builder, first_half, second_half, range(2 * first_half.type.count))


def saturate_to_uint8(builder: Any, vector: Any) -> Any:
    """Clamp each lane of `vector` to [0, 255] and truncate it to 8 bits."""
    for comparison, limit in (("<", 0), (">", 255)):
        limits = ir.Constant(vector.type, [limit] * vector.type.count)
        vector = builder.select(builder.icmp_signed(comparison, vector, limits), limits, vector)
    return builder.trunc(vector, ir.VectorType(I8, vector.type.count))


def add_products(builder: Any, sums: Any, inputs: list[Any], weights: list[Any]) -> Any:
    """Return `sums` (I32_VECTOR) plus the per-lane dot products of `inputs` and `weights`.

    `inputs` and `weights` each hold `DOT_PRODUCT_CONFIG.quad_count` values of type I8_VECTOR. Inputs are unsigned, and
    `INPUT_OFFSET` is subtracted from them. The fastest instruction of the CPU is emitted explicitly, because LLVM does
    not select any of them automatically.

    All CPUs produce the same result provided that, over `QUADS_PER_GROUP` quads, the products of the first two bytes of
    a lane sum to a 16-bit value, and likewise those of the last two bytes.
    """
    if _IS_ARM:
        inputs = [builder.xor(vector, ir.Constant(I8_VECTOR, [-INPUT_OFFSET] * I8_VECTOR.count)) for vector in inputs]
    if DOT_PRODUCT_CONFIG.intrinsic:
        return _call_per_register(builder, *DOT_PRODUCT_CONFIG.intrinsic, I32, sums, *inputs, *weights)
    operands = list(zip(inputs, weights, strict=True))
    if "+avx2" in _CPU_FEATURES:
        products = (_call_per_register(builder, "x86.avx2.pmadd.ub.sw", 256, I16, *pair) for pair in operands)
        pair_sums = reduce(builder.add, products)
        ones = ir.Constant(_I16_VECTOR, [1] * _I16_VECTOR.count)
        return builder.add(sums, _call_per_register(builder, "x86.avx2.pmadd.wd", 256, I32, pair_sums, ones))
    if _IS_ARM:
        wide_type = ir.VectorType(I16, I8_VECTOR.count)
        products = (
            builder.mul(builder.sext(left, wide_type), builder.sext(right, wide_type)) for left, right in operands
        )
        pair_sums = _add_adjacent_lanes(builder, reduce(builder.add, products))
        return builder.add(
            sums, _add_adjacent_lanes(builder, builder.sext(pair_sums, ir.VectorType(I32, _I16_VECTOR.count)))
        )
    input_halves = (half for vector in inputs for half in _split_lanes(builder, vector, _I16_VECTOR, builder.lshr))
    weight_halves = (half for vector in weights for half in _split_lanes(builder, vector, _I16_VECTOR, builder.ashr))
    pair_sums = reduce(builder.add, map(builder.mul, input_halves, weight_halves, strict=True))
    return builder.add(sums, builder.add(*_split_lanes(builder, pair_sums, I32_VECTOR, builder.ashr)))


def _call_per_register(builder: Any, name: str, register_bits: int, lane_type: Any, *vectors: Any) -> Any:
    """Split 512-bit `vectors` into registers, call the LLVM intrinsic `name` on each, and concatenate the results."""
    register_count = 512 // register_bits
    result_type = ir.VectorType(lane_type, register_bits // lane_type.width)
    argument_lists = (
        [_slice_vector(builder, vector, index, register_count) for vector in vectors] for index in range(register_count)
    )
    return concatenate_vectors(
        builder, [_call_function(builder, f"llvm.{name}", result_type, *arguments) for arguments in argument_lists]
    )


def _slice_vector(builder: Any, vector: Any, index: int, slice_count: int) -> Any:
    """Return slice number `index` of `slice_count` equal slices of `vector`."""
    lane_count = vector.type.count // slice_count
    return _shuffle_lanes(builder, vector, vector, range(index * lane_count, (index + 1) * lane_count))


def _add_adjacent_lanes(builder: Any, vector: Any) -> Any:
    return builder.add(
        *(_shuffle_lanes(builder, vector, vector, range(start, vector.type.count, 2)) for start in (0, 1))
    )


def _split_lanes(builder: Any, vector: Any, vector_type: Any, shift_right: Any) -> tuple[Any, Any]:
    """Bitcast `vector` to `vector_type` and return the low and high half of each lane, extended to the lane width.

    This uses shifts instead of shuffles. `shift_right` selects zero extension (lshr) or sign extension (ashr).
    """
    lanes = builder.bitcast(vector, vector_type)
    shift_bits = ir.Constant(vector_type, [vector_type.element.width // 2] * vector_type.count)
    return shift_right(builder.shl(lanes, shift_bits), shift_bits), shift_right(lanes, shift_bits)


def _shuffle_lanes(builder: Any, first: Any, second: Any, lane_indices: Iterable[int]) -> Any:
    mask = list(lane_indices)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(mask)), mask))


def _call_function(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)
