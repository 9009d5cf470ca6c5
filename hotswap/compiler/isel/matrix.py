"""Selects the widest WMMAs that the target has."""

from hotswap.compiler.ir.nodes import BF8, FLOAT16, FP4, FP8, INT8, Element
from hotswap.compiler.isel.emitter import Emitter
from hotswap.compiler.machine.nodes import Operand, Step, Virtual
from hotswap.compiler.target import Target
from hotswap.isa import Vgpr

FORMATS = {FP8: 0, BF8: 1, FP4: 4}
BOTH_SIGNED = 0b11


def multiply(
    emit: Emitter, target: Target, elements: list[Element], depth: int, operands: list[Virtual]
) -> Operand:
    """`operands` are A, B and C, and perhaps the two scales. `elements` are those of A and B."""
    a, b, c, *scales = operands
    if c.count == 8:
        return _sixteen_rows(emit, target, elements, depth, [a, b, c, *scales], 0)
    wide = "v_wmma_scale_f32_32x16x128_f4" if scales else "v_wmma_f32_32x16x128_f4"
    if elements == [FP4, FP4] and target.has(wide):
        return _wmma(emit, wide, [a, b, c, *scales], 16)
    halves = (
        [emit.part(a, row * a.count // 2, a.count // 2), b, emit.part(c, 8 * row, 8), *scales]
        for row in (0, 1)
    )
    return emit.joined(
        [_sixteen_rows(emit, target, elements, depth, half, row) for row, half in enumerate(halves)]
    )


def _sixteen_rows(
    emit: Emitter, target: Target, elements: list[Element], depth: int, operands: list[Operand], row: int
) -> Virtual:
    a, b, c, *scales = operands
    if elements[0] == FLOAT16:
        return _wmma(emit, "v_wmma_f32_16x16x32_f16", operands)
    if elements[0] == INT8:
        return _wmma(emit, "v_wmma_i32_16x16x64_iu8", operands, neg_lo=BOTH_SIGNED)
    if scales or FP4 in elements:
        formats = {"matrix_a_fmt": FORMATS[elements[0]], "matrix_b_fmt": FORMATS[elements[1]]}
        if not scales and target.has(bare := "v_wmma_f32_16x16x128_f8f6f4"):
            return _wmma(emit, bare, operands, 8, **formats)
        # In the position of a scale, 0 means 1.0.
        return _wmma(
            emit,
            "v_wmma_scale_f32_16x16x128_f8f6f4",
            [a, b, c, *(scales or (0, 0))],
            8,
            matrix_a_scale=row,
            **formats,
        )
    name = f"v_wmma_f32_16x16x{{}}_{elements[0]}_{elements[1]}".format
    if target.has(name(depth)):
        return _wmma(emit, name(depth), operands)
    partial = _wmma(emit, name(64), [emit.part(a, 0, 8), emit.part(b, 0, 8), c])
    return _wmma(emit, name(64), [emit.part(a, 8, 8), emit.part(b, 8, 8), partial])


def _wmma(emit: Emitter, name: str, operands: list[Operand], count: int = 8, /, **modifiers: int) -> Virtual:
    result = emit.register(Vgpr, count)
    emit.append(Step(name, [result], operands, {key: value for key, value in modifiers.items() if value}))
    return result
