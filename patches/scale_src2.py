"""The sequencer takes a scale prefix's unused third source for real, and stalls if it names an SGPR."""

from hotswap.plugin import Instruction, Site, rule
from hotswap.rewriter.rule import Shortcut

from . import flat_scratch_base, scaled_words
from .scaled_words import V0


@rule(
    "scale-src2",
    opcodes="v_wmma_scale.*",
    summary="Points the unused source of a scale prefix at v0, which removes a false dependency",
    exact=True,
    evidence="Both of AMD's rewriters",
    sieve=lambda _, second: second >> 18 & 0x1FF != V0,
)
def _name_v0(site: Site) -> list[Instruction] | None:
    if site.instruction.modifier("scale_src2") == V0:
        return None
    return [site.instruction.replace(scale_src2=V0)]


name_v0 = _name_v0._replace(
    shortcut=Shortcut(
        _name_v0.patch,
        scaled_words.name_v0,
        in_any_mode=True,
        bystanders=(_name_v0.patch, flat_scratch_base.read_as_scalar.patch),
    )
)
