"""Assembly programs that blur code and data, or calls, jumps and returns, as no compiler's output does.

A trick returns lines for the kernel, and gives the writer whatever lies outside it.
"""

from random import Random

from random_programs.assembly_writer import SITES, Pair, Writer
from random_programs.program import FAR_BYTES, Program

# Constants that read as s_clause, ds_store_2addr_b32, s_setreg_b32, s_add_pc_i64, v_nop and v_mov_b32.
LOOKALIKES = [
    [0xBF851EB8],
    [0xBF850001],
    [0xD8382000, 1],
    [0xB9000801],
    [0xBE804B84],
    [0x7E000000],
    [0x7E020280],
]
# As s_endpgm, s_branch backwards, s_set_pc_i64 s[30:31] and s_code_end; and 3.0.
LAST_WORDS = [0xBFB00000, 0xBFA0FFF8, 0xBE80481E, 0xBF9F0000, 0x40400000]
TABLE_WORDS = 8

DESCRIPTOR = """\
.p2align 6
.amdhsa_kernel {}
.amdhsa_next_free_vgpr 32
.amdhsa_next_free_sgpr 100
.amdhsa_user_sgpr_kernarg_segment_ptr 1
.amdhsa_kernarg_size 8
.amdhsa_group_segment_fixed_size 1024
.end_amdhsa_kernel
"""


def self_pointer(writer: Writer) -> list[str]:
    """A function calls itself once, through a pair that it also uses as data."""
    name, link, saved, own, depth = (
        writer.label("f"),
        writer.link(),
        writer.pair(),
        writer.pair(),
        writer.pair(),
    )
    done, copy = writer.label(), writer.pair()
    call = f"s_swap_pc_i64 {link}, {own}"
    uses = {
        "before the call": [writer.fold_address(own), call],
        "after the call": [call, writer.fold_address(own)],
        "by the callee": [f"s_mov_b64 {copy}, {own}", call],
        "compared": [
            call,
            writer.pointer(depth, name),
            f"s_cmp_eq_u64 {own}, {depth}\ns_cselect_b32 s7, 1, 2",
            writer.fold("s7"),
        ],
        "stored": [f"v_sub_nc_u32 v4, {own.low}, s4\nglobal_store_b32 v1, v4, s[2:3] offset:384", call],
    }
    lines = [
        writer.work(),
        f"s_cmp_eq_u32 {depth.low}, 0\ns_cbranch_scc1 {done}",
        f"s_mov_b32 {depth.low}, 0\ns_mov_b64 {saved}, {link}",
        writer.address(own, name),
        *uses[writer.choose("self-pointer", *uses)],
        f"s_mov_b64 {link}, {saved}\n{done}:",
        writer.fold_address(copy),
        f"s_set_pc_i64 {link}",
    ]
    writer.place(writer.function(name, *lines), _leaf(writer, writer.label("f"), link))
    return [f"s_mov_b32 {depth.low}, 1\ns_mov_b64 {copy}, s[4:5]", writer.call(link, name)]


def table_in_text(writer: Writer) -> list[str]:
    random, pair = writer.random, writer.pair()
    words = [word for lookalike in random.choices(LOOKALIKES, k=TABLE_WORDS) for word in lookalike]
    words[TABLE_WORDS - 1 :] = [random.choice(LAST_WORDS)]
    symbol = writer.choose("table's symbol", "none", "plain", "object")
    name = writer.label(".L" if symbol == "none" else "table")
    table = f"{name}: .long {', '.join(map(hex, words))}"
    if symbol == "object":
        table = f".type {name},@object\n{table}\n.size {name},.-{name}"

    lines = [writer.work(0)]
    if writer.choose("table's place", "outside", "outside", "skipped") == "outside":
        writer.place(table)
    else:
        past = writer.label()
        lines += [f"s_branch {past}", table, f"{past}:"]
    origin = writer.choose("table's address", "computed", "computed", "relocated", "from its end")
    if origin == "from its end":
        lines += [writer.address(pair, name), f"s_add_nc_u64 {pair}, {pair}, {4 * TABLE_WORDS}"]
    else:
        lines.append((writer.address if origin == "computed" else writer.pointer)(pair, name))
    start = -4 * TABLE_WORDS if origin == "from its end" else 0
    load = writer.choose("table's load", "scalar", "scalar base", "vector address")
    if load == "scalar":
        for offset in range(start, start + 4 * TABLE_WORDS, 4):
            lines += [f"s_load_b32 s7, {pair}, {offset}\ns_wait_kmcnt 0", writer.fold("s7")]
        return lines
    lines.append(f"v_and_b32 v4, {4 * TABLE_WORDS - 4}, v1")
    if load == "scalar base":
        lines.append(f"global_load_b32 v4, v4, {pair} offset:{start}")
    else:
        lines.append(f"v_mov_b32 v5, 0\nv_add_nc_u64 v[4:5], {pair}, v[4:5]")
        lines.append(f"global_load_b32 v4, v[4:5], off offset:{start}")
    return [*lines, "s_wait_loadcnt 0", writer.fold("v4")]


def jump_table(writer: Writer) -> list[str]:
    """A jump through a pair that a call also uses for its link."""
    link, target, callee, end = writer.link(), writer.pair(), writer.label("f"), writer.label()
    cases = [writer.label() for _ in range(4)]
    writer.place(_leaf(writer, callee, link))
    routes = {
        "direct": "",
        "moved": f"s_mov_b64 {link}, {target}",
        "by halves": f"s_mov_b32 {link.low}, {target.low}\ns_mov_b32 {link.high}, {target.high}",
        "selected": f"s_cmp_lg_u32 s6, 0\ns_cselect_b64 {link}, {target}, {link}",
        "through lanes": f"v_writelane_b32 v6, {target.low}, 0\nv_writelane_b32 v6, {target.high}, 1\n"
        f"v_readlane_b32 {link.low}, v6, 0\nv_readlane_b32 {link.high}, v6, 1",
    }
    route = writer.choose("jump table", *routes)
    lines = [writer.call(link, callee), _look_up(writer, link if route == "direct" else target, cases)]
    lines += [routes[route], f"s_set_pc_i64 {link}"]
    for case in cases:
        lines += [f"{case}:", writer.work(0), writer.random.choice(["", f"s_branch {end}"])]
    lines.append(f"{end}:")
    if writer.choose("jump table's place", "kernel", "function") == "kernel":
        return lines
    outer, saved = writer.label("f"), writer.pair()
    leave = f"s_mov_b64 {link}, {saved}\ns_set_pc_i64 {link}"
    writer.place(writer.function(outer, f"s_mov_b64 {saved}, {link}", *lines, leave))
    return [writer.call(link, outer)]


def link_value(writer: Writer) -> list[str]:
    """The value that a call leaves in its link pair is used for more than a plain return."""
    link, callee, back = writer.link(), writer.label("f"), writer.label()
    form = writer.choose("link", "next", "over", "kept", "copied", "skips", "skips a site", "argument")
    if form in ("next", "over", "kept", "copied"):
        table, pair = writer.label("table"), writer.pair() if form == "copied" else link
        writer.constants.append(f"{table}: .long {', '.join(map(str, range(1, 65)))}")
        if form == "next":
            lines = [f"s_call_i64 {link}, {back}\n{back}:"]
        elif form == "over":
            past = writer.label()
            lines = [f"s_call_i64 {link}, {past}\n{back}:", writer.work(), f"{past}:"]
        else:
            copy = f"s_mov_b64 {pair}, {link}" if form == "copied" else ""
            writer.place(writer.function(callee, writer.work(0), copy, f"s_set_pc_i64 {link}"))
            lines = [writer.call(link, callee), f"{back}:"]
        here = writer.label()
        lines += [writer.work(0), f"{here}: s_add_nc_u64 {pair}, {pair}, {table}@rel64+4+({here}-{back})"]
        return [writer.work(), *lines, f"s_load_b32 s7, {pair}, 64\ns_wait_kmcnt 0", writer.fold("s7")]
    skipped, size = {
        "skips": ("v_add_nc_u32 v2, 1, v2", 4),
        "skips a site": ("ds_store_2addr_b32 v1, v0, v2 offset1:32", 8),
        "argument": (f".long {writer.random.choice(LOOKALIKES[:2] + LOOKALIKES[3:])[0]:#x}", 4),
    }[form]
    lines = [writer.work(0)]
    if form == "argument":
        lines += [f"s_load_b32 s7, {link}, 0\ns_wait_kmcnt 0", writer.fold("s7")]
    lines.append(
        writer.random.choice(
            [
                f"s_add_nc_u64 {link}, {link}, {size}",
                f"s_add_co_u32 {link.low}, {link.low}, {size}\ns_add_co_ci_u32 {link.high}, {link.high}, 0",
            ]
        )
    )
    writer.place(writer.function(callee, *lines, f"s_set_pc_i64 {link}"))
    return [writer.call(link, callee), skipped, writer.work()]


def function_table(writer: Writer) -> list[str]:
    """Functions that a table leads to, directly behind one that grows."""
    link, target, neighbour = writer.link(), writer.pair(), writer.label("f")
    names = [writer.label("f") for _ in range(2)]
    functions = [_leaf(writer, name, link) for name in names]
    calls = []
    # Any other way into a function hides that nothing accounts for it.
    other_way = writer.choose("other way in", "none", "a call", "a call", "a loop")
    if other_way == "a call":
        calls = [f"s_call_i64 {link}, {name}" for name in names]
    elif other_way == "a loop":
        loop = f"s_cmp_eq_u32 s6, 0\ns_cbranch_scc1 {names[1]}"
        functions[1] = writer.function(names[1], loop, writer.work(), f"s_set_pc_i64 {link}")

    form = writer.choose("function table behind", "the kernel", "another kernel", "a local", "an export")
    lines = []
    if form == "the kernel":
        writer.after[:0] = functions
        lines = calls
    elif form == "another kernel":
        start = ["s_mov_b64 s[2:3], 0\ns_mov_b32 s6, 1\nv_mov_b32 v1, 0\nv_mov_b32 v2, 0", SITES[0]]
        kernel = writer.function(neighbour, *start, *calls, "s_endpgm")
        writer.place(f".globl {neighbour}\n.p2align 8", kernel, *functions)
        writer.constants.append(DESCRIPTOR.format(neighbour))
    else:
        export = f".globl {neighbour}\n.protected {neighbour}" if form == "an export" else ""
        saved = writer.pair()
        body = [f"s_mov_b64 {saved}, {link}", writer.work(), *calls, f"s_mov_b64 {link}, {saved}"]
        writer.place(export, writer.function(neighbour, *body, f"s_set_pc_i64 {link}"), *functions)
        lines = [writer.call(link, neighbour)]
    return [*lines, _look_up(writer, target, names), f"s_swap_pc_i64 {link}, {target}"]


def _leaf(writer: Writer, name: str, link: Pair) -> str:
    return writer.function(name, writer.work(), f"s_set_pc_i64 {link}")


def _look_up(writer: Writer, result: Pair, targets: list[str]) -> str:
    """Puts in `result` the one of `targets` that the input and the round choose."""
    writer.rounds = max(writer.rounds, len(targets))
    table, base = writer.label("table"), writer.pair()
    entries = writer.choose("entries", "relative 64", "relative 32", "absolute")
    size = 4 if entries == "relative 32" else 8
    if entries == "absolute":
        writer.relocated.append(f"{table}: .quad {', '.join(targets)}")
    else:
        offsets = ", ".join(f"{target}-{table}" for target in targets)
        writer.constants.append(f".p2align 3\n{table}: {'.long' if size == 4 else '.quad'} {offsets}")
    lines = [
        writer.address(base, table),
        f"s_add_co_u32 s7, s6, {writer.random.randrange(24)}\ns_mul_i32 s7, s7, {size}",
        f"s_and_b32 s7, s7, {size * (len(targets) - 1)}",
        f"s_load_b{8 * size} {result.low if size == 4 else result}, {base}, s7\ns_wait_kmcnt 0",
    ]
    if size == 4:
        lines.append(f"s_ashr_i32 {result.high}, {result.low}, 31")
    if entries != "absolute":
        lines.append(f"s_add_nc_u64 {result}, {result}, {base}")
    return "\n".join(lines)


TRICKS = [self_pointer, table_in_text, jump_table, link_value, function_table]


def generate(random: Random) -> Program:
    writer = Writer(random)
    lines = [
        "s_load_b64 s[2:3], s[0:1], 0\nv_lshlrev_b32 v1, 2, v0\nv_mov_b32 v2, v0\ns_wait_kmcnt 0",
        "s_load_b32 s6, s[2:3], 0\ns_wait_kmcnt 0",
        writer.address(Pair(4), "anchor"),
        "ds_store_b32 v1, v0\nds_store_b32 v1, v1 offset:128",
    ]
    body = []
    for trick in random.sample(TRICKS, random.choice([1, 1, 2])):
        body += [writer.work(0), *trick(writer)]
    if writer.rounds > 1:
        # Every entry of a table is taken, or the rejection of a wrong rewrite could pass for a false alarm.
        body = [f"s_add_co_u32 s96, s6, {writer.rounds}\n.Lround:", *body]
        body.append("s_add_co_u32 s6, s6, 1\ns_cmp_lg_u32 s6, s96\ns_cbranch_scc1 .Lround")
    lines += [
        *body,
        "ds_load_b32 v4, v1\nds_load_b32 v5, v1 offset:128\ns_wait_dscnt 0",
        "global_store_b32 v1, v2, s[2:3]\nglobal_store_b32 v1, v4, s[2:3] offset:128",
        "global_store_b32 v1, v5, s[2:3] offset:256\ns_endpgm",
    ]
    if random.random() < 0.05:
        writer.features.add("far")
        filler = f".rept {FAR_BYTES // 12}\nv_add3_u32 v2, v2, v2, 0x12345\n.endr"
        writer.after.append(writer.function("filler", filler, "s_set_pc_i64 s[30:31]"))
    source = [
        ".text",
        *writer.before,
        ".globl k\n.p2align 8",
        writer.function("k", *lines),
        *writer.after,
        '.section .data.rel.ro,"aw"\n.p2align 3',
        *writer.relocated,
        ".rodata\n.p2align 3\nanchor: .quad 0",
        *writer.constants,
        DESCRIPTOR.format("k"),
    ]
    flags = ("-Wl,--strip-all",) if random.random() < 0.5 else ()
    return Program("\n".join(source), ".s", flags, tuple(sorted(writer.features)))
