import sys

import pytest
from hypothesis import HealthCheck, settings

from support import encodings, requirements
from support.encodings import HAVE_LLVM, IN_CI

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--record-encodings",
        action="store_true",
        help="add the instructions that LLVM had to assemble to fixtures/encodings/instructions.txt",
    )


def pytest_sessionfinish(session):
    if session.config.getoption("--record-encodings"):
        encodings.add_to_record(encodings.RECORD, encodings.assembled)


def pytest_configure(config):
    config.addinivalue_line("markers", "llvm: needs LLVM 22 on the PATH")
    config.addinivalue_line("markers", "needs(*names): see tests/support/requirements.py")
    sys.addaudithook(requirements.require_started_program)


def pytest_runtest_setup(item):
    if item.get_closest_marker("llvm") and not HAVE_LLVM:
        pytest.skip("LLVM 22 is not installed")
    for marker in item.iter_markers("needs"):
        requirements.require(*marker.args)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_skips_in_ci((yield))


def fail_skips_in_ci(report):
    if IN_CI and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"no test may skip in CI ({report.longrepr[-1]})"
    return report
