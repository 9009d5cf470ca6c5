"""C programs: a kernel and a few functions that call each other, directly and through pointers.

Every call passes on a smaller depth `d`, and each function has few calls, so that runs are short.
"""

from random import Random
from string import Template

from random_programs import c_statements
from random_programs.program import Program

PARAMETERS = "(GLOBAL u *o, LDS u *p, u a, u b, int d)"
CALLS_IN_A_FUNCTION = 2

# $f and $g are functions, and $self is the one that holds the statement.
CALLS = {
    "call": ["if (d > 0) $x += $f(o, p, $y, $z, d - 1);"],
    "recursion": ["if (d > 0) $x += $self(o, p, $y, $z, d - 1);"],
    "self-pointer": [
        "if (d > 0) $x += $self(o, p, $y, OFFSET($self), d - 1);",
        "if (d > 0) { $x += $self(o, p, $y, $z, d - 1); kept = $self; $x += OFFSET(kept); }",
    ],
    "pointer-call": [
        "if (d > 0) $x += functions[UNIFORM($y) % $count](o, p, $y, $z, d - 1);",
        "if (d > 0) $x += (UNIFORM($y) & 2 ? $f : $g)(o, p, $y, $z, d - 1);",
        "if (d > 0) $x += ($y & 1 ? $f : $g)(o, p, $y, $z, d - 1);",
        "if (d > 0) $x += kept(o, p, $y, $z, d - 1);",
    ],
}
POINTERS = {
    "pointer-compared": ["$x += functions[$y % $count] == $f;", "$x += kept == $self;"],
    "pointer-stored": ["kept = $f;", "$x ^= OFFSET($y & 1 ? $f : $g);"],
}
TAIL_CALLS = [
    "if (d > 0) return $f(o, p, $all, a, d - 1);",
    "if (d > 0) return functions[UNIFORM(a) % $count](o, p, $all, b, d - 1);",
]
LINKAGES = {
    "static": 8,
    '__attribute__((visibility("hidden")))': 1,
    '__attribute__((visibility("default")))': 1,
}


class Body:
    """Writes the statements of one function, and notes in `features` what it used."""

    def __init__(
        self, random: Random, name: str, functions: list[str], features: set[str], size: int
    ) -> None:
        self.random, self.functions, self.features = random, functions, features
        self.own = name if name in functions else functions[0]
        self.variables = [f"x{number}" for number in range(size)]
        self.calls_left = CALLS_IN_A_FUNCTION

    def fill(self, template: str) -> str:
        random = self.random
        return Template(template).substitute(
            {name: random.choice(self.variables) for name in "xyz"},
            f=random.choice(self.functions),
            g=random.choice(self.functions),
            self=self.own,
            count=len(self.functions),
            all=" ^ ".join(self.variables),
            slot=random.randrange(c_statements.LDS_ROWS - 2),
            byte=random.randrange(4),
            bit=random.randrange(2),
            number=random.randrange(1 << 20),
        )

    def one_of(self, templates: dict[str, list[str]]) -> str:
        feature = self.random.choice(list(templates))
        self.features.add(feature)
        return self.fill(self.random.choice(templates[feature]))

    def declarations(self) -> str:
        return " ".join(f"u {name} = a * {self.random.randrange(1 << 16)} + b;" for name in self.variables)

    def statement(self, nesting: int = 0) -> str:
        draw = self.random.random()
        if draw < 0.17 and nesting < 1:
            return self.compound(nesting + 1)
        if 0.17 <= draw < 0.37 and self.calls_left:
            self.calls_left -= 1
            return self.one_of(CALLS)
        return self.one_of(POINTERS if draw > 0.92 else c_statements.ANYWHERE)

    def compound(self, nesting: int) -> str:
        kind = self.random.choice(["if", "loop", "switch"])
        self.features.add(kind)
        value = self.fill(self.random.choice(["$x", "UNIFORM($x)"]))
        if kind == "if":
            return f"if ({value} & 8) {{ {self.statement(nesting)} }} else {{ {self.statement(nesting)} }}"
        if kind == "loop":
            return f"for (u n = {value} & 3; n; n--) {{ {self.one_of(c_statements.ANYWHERE)} }}"
        cases = [
            f"case {number}: {{ {self.statement(nesting)} }}{self.random.choice(['', ' break;'])}"
            for number in range(3)
        ]
        return f"switch ({value} & 3) {{ {' '.join(cases)} }}"


def generate(random: Random) -> Program:
    level = random.choices("0123", [1, 3, 4, 2])[0]
    # Unoptimised code is several times as long.
    most_functions, most_statements = (2, 1) if level == "0" else (3, 3)
    functions = [f"f{number}" for number in range(random.randint(1, most_functions))]
    features: set[str] = set()
    far = random.choice([*functions, "k"]) if random.random() < 0.05 else None

    def start(name: str) -> tuple[Body, list[str]]:
        size = 2 if level == "0" else random.choices([2, 4, 30], [10, 10, 1])[0]
        body = Body(random, name, functions, features, size)
        lines = [body.statement() for _ in range(random.randint(1, most_statements))]
        if name == far:
            features.add("far")
            lines.insert(random.randint(0, len(lines)), body.fill(c_statements.FAR))
        return body, lines

    linkages = {name: random.choices(list(LINKAGES), list(LINKAGES.values()))[0] for name in functions}
    source = [
        c_statements.PRELUDE,
        *(f"NOINLINE {linkages[name]} u {name}{PARAMETERS};" for name in functions),
        f"static const u constants[8] = {{{', '.join(hex(random.getrandbits(32)) for _ in range(8))}}};",
        f"static const function functions[] = {{{', '.join(functions)}}};",
        f"static volatile function kept = {random.choice(functions)};",
    ]
    for name in functions:
        body, lines = start(name)
        if random.random() < 0.3:
            lines.append(body.one_of({"tail-call": TAIL_CALLS}))
        source.append(
            _define(f"u {name}{PARAMETERS}", body.declarations(), *lines, body.fill("return $all;"))
        )
    source.append(_kernel(*start("k")))
    flags = (f"-O{level}", *(["-Wl,--strip-all"] if random.random() < 0.35 else []))
    return Program("\n".join(source), ".c", flags, tuple(sorted(features)))


def _kernel(body: Body, lines: list[str]) -> str:
    random = body.random
    if random.random() < 0.5:
        lines.insert(random.randint(0, len(lines)), body.one_of(c_statements.CONVERGED))
    lines.insert(random.randint(0, len(lines)), body.fill("$x += $f(o, p, $y, $z, 1);"))
    largest = random.choice([32, 256, 1024])
    return _define(
        '__attribute__((amdgpu_kernel, visibility("protected")))\n'
        f"__attribute__((amdgpu_flat_work_group_size(32, {largest})))\n"
        "void k(GLOBAL u *o)",
        "u lane = AMD(workitem_id_x)(), a = o[lane], b = lane * 77; int d = (o[0] != 0) + 98 * (o[1] == 0);",
        "LDS u *p = lds + lane;",
        f"for (int row = 0; row < {c_statements.LDS_ROWS}; row++) p[32 * row] = a + row;",
        body.declarations(),
        *lines,
        body.fill("o[lane] = $all;"),
        f"for (int row = 0; row < {c_statements.LDS_ROWS}; row++) b = b * 31 + p[32 * row];",
        "o[32 + lane] = b;",
    )


def _define(head: str, *lines: str) -> str:
    return head + " {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
