import shlex

import pytest

from hotswap import cli


def test_commands_are_grouped_by_use(run):
    groups = {}
    for paragraph in run("--help").out.split("\n\n"):
        heading, *lines = paragraph.splitlines()
        groups[heading] = [line.split()[0] for line in lines if line[:4].isspace() and line[4] != " "]
    assert groups["rewrite at load time:"] == ["exec", "cache", "config"]
    assert sorted(name for names in groups.values() for name in names) == sorted(cli.COMMANDS)


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_each_command_has_examples_that_parse(run, command):
    examples = run(command, "--help").out.partition("\nexamples:\n")[2].splitlines()
    assert examples
    for example in examples:
        program, *arguments = shlex.split(example)
        assert (program, arguments[0]) == ("hotswap", command)
        cli.parser_for(arguments).parse_args(arguments)
