"""What a stepping can run. It is recorded on the module, and no pass takes a target of its own."""

import re
from dataclasses import dataclass

from hotswap.isa.hardware import SIMDS, VGPR_BANK, VGPR_BLOCK, VGPR_COUNT

MOST_WORKGROUP_WAVES = 32


@dataclass(frozen=True)
class Target:
    name: str
    lacks: str  # a regular expression for mnemonics

    def has(self, mnemonic: str) -> bool:
        return not re.fullmatch(self.lacks, mnemonic)

    def vgpr_limit(self, waves: int) -> int:
        """The compiler keeps to one bank, and a whole workgroup must fit in the four SIMDs."""
        return min(VGPR_BANK, VGPR_COUNT // -(-waves // SIMDS) // VGPR_BLOCK * VGPR_BLOCK)


B0 = Target("gfx1250-b0", lacks="")
# A0's code also runs on B0.
A0 = Target(
    "gfx1250-a0", r"v_wmma_f\d+_16x16x128_([fb][pf]8_[fb][pf]8|f8f6f4)|v_wmma.*_32x16x128_f4|ds_.*_2addr_.*"
)
TARGETS = {target.name: target for target in (A0, B0)}
