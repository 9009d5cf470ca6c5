"""Collects the parts of an assembly program, and writes the pieces that its tricks share.

v0 is the lane, v1 its offset in bytes and v2 the checksum that the kernel stores. s[2:3] points to the array
and s[4:5] to `anchor`, and s6 is a word of the input plus the round.
s7 and v4 to v7 hold nothing from one piece to the next.
"""

from itertools import count
from random import Random

# Each folds something into the checksum or into LDS, so that skipping or repeating one shows.
SITES = [
    "ds_store_2addr_b32 v1, v2, v0 offset1:32",
    "ds_load_2addr_b32 v[4:5], v1 offset1:32\ns_wait_dscnt 0\nv_add3_u32 v2, v2, v4, v5",
    "ds_storexchg_2addr_rtn_b32 v[4:5], v1, v0, v2 offset1:32\ns_wait_dscnt 0\nv_add3_u32 v2, v2, v4, v5",
    "s_clause 1\nglobal_load_b32 v4, v1, s[2:3] offset:128\nglobal_load_b32 v5, v1, s[2:3] offset:256\n"
    "s_wait_loadcnt 0\nv_add3_u32 v2, v2, v4, v5",
    "v_cvt_f32_fp8_e64 v4, v2 clamp\nv_add_nc_u32 v2, v2, v4",
    "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 23, 1), 0\nv_add_nc_u32 v2, 5, v2",
]
SITE_WEIGHTS = [6, 4, 2, 2, 1, 1]
LOW_PAIRS = range(8, 30, 2)
HIGH_PAIRS = range(32, 96, 2)


class Pair:
    def __init__(self, first: int) -> None:
        self.low, self.high = f"s{first}", f"s{first + 1}"
        self._name = f"s[{first}:{first + 1}]"

    def __str__(self) -> str:
        return self._name


RETURN_ADDRESS = Pair(30)  # as in the calling convention


class Writer:
    def __init__(self, random: Random) -> None:
        self.random = random
        self.before: list[str] = []  # in .text, before the kernel
        self.after: list[str] = []
        self.constants: list[str] = []
        self.relocated: list[str] = []
        self.features: set[str] = set()
        self.rounds = 1  # how often the kernel runs its tricks
        self._numbers = count()
        self._pairs = [*LOW_PAIRS, *HIGH_PAIRS]
        random.shuffle(self._pairs)

    def choose(self, trick: str, *forms: str) -> str:
        form = self.random.choice(forms)
        self.features.add(f"{trick}: {form}")
        return form

    def label(self, prefix: str = ".L") -> str:
        return f"{prefix}{next(self._numbers)}"

    def pair(self) -> Pair:
        """One that nothing else uses."""
        return Pair(self._pairs.pop())

    def link(self) -> Pair:
        return self.random.choice([RETURN_ADDRESS, self.pair()])

    def fold(self, value: object) -> str:
        return f"v_mul_lo_u32 v2, v2, 33\nv_add_nc_u32 v2, {value}, v2"

    def fold_address(self, pair: Pair) -> str:
        """Where the object is loaded must not show in the result."""
        return f"s_sub_co_u32 s7, {pair.low}, s4\n{self.fold('s7')}"

    def work(self, fewest_sites: int = 1) -> str:
        sites = self.random.choices(SITES, SITE_WEIGHTS, k=self.random.randint(fewest_sites, 2))
        pieces = [*sites, self.fold(self.random.randrange(1, 200))]
        self.random.shuffle(pieces)
        return "\n".join(pieces)

    def address(self, pair: Pair, target: str) -> str:
        """Puts the address of `target` in `pair`, as a compiler would."""
        if self.random.random() < 0.7:
            return f"s_get_pc_i64 {pair}\ns_add_nc_u64 {pair}, {pair}, {target}@rel64+4"
        return (
            f"s_get_pc_i64 {pair}\ns_add_co_u32 {pair.low}, {pair.low}, {target}@rel32@lo+4\n"
            f"s_add_co_ci_u32 {pair.high}, {pair.high}, {target}@rel32@hi+12"
        )

    def call(self, link: Pair, target: str) -> str:
        if self.random.random() < 0.6:
            return f"s_call_i64 {link}, {target}"
        pair = self.pair()
        return f"{self.address(pair, target)}\ns_swap_pc_i64 {link}, {pair}"

    def pointer(self, pair: Pair, target: str) -> str:
        """Puts the address of `target` in `pair`, from a word that the loader relocates."""
        slot = self.label("pointer")
        self.relocated.append(f"{slot}: .quad {target}")
        return f"{self.address(pair, slot)}\ns_load_b64 {pair}, {pair}, 0\ns_wait_kmcnt 0"

    def function(self, name: str, *lines: str) -> str:
        return "\n".join([f".type {name},@function", f"{name}:", *lines, f".size {name},.-{name}"])

    def place(self, *parts: str) -> None:
        """Puts `parts` side by side in .text, outside the kernel."""
        self.random.choice([self.before, self.after, self.after]).extend(parts)
