"""`cost --html`, as a reader meets it: in Chromium, from a local file."""

import os
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

import support
from hotswap import cli
from support.requirements import require

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
]


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, path, width=1200, scheme="light"):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        self.driver.get(Path(path).resolve().as_uri())

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def each(self, selector, expression="each.textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map((each) => {expression})"
        return self.driver.execute_script(script, selector)

    def names(self):
        return self.each("#rows .name")

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    require("chromium", "chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    # Chromium's sandbox does not start as root.
    for flag in FLAGS + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    options.add_argument(f"--user-data-dir={tmp_path_factory.mktemp('profile')}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def page(browser):
    yield Page(browser)
    assert browser.get_log("browser") == []  # A fault of the script or a blocked request would be here.


TWO_ADDRESSES = "ds_load_2addr_b32 v[2:3], v0 offset1:8\ns_wait_dscnt 0x0\n"
LOOPS = support.FIXTURES / "loops"


def looping(name, padding, sites=1):
    """The more padding, the smaller the share of the loop that its sites add."""
    body = "s_nop 0\n" * padding + TWO_ADDRESSES * sites
    return f".kernel {name}\nagain_{name}:\n{body}s_cbranch_scc1 again_{name}\ns_endpgm\n"


def written(directory, source, name="in.co"):
    (directory / name).write_bytes(source if isinstance(source, bytes) else support.build(source))
    assert cli.run(["cost", str(directory / name), "--html", str(directory / "cost.html")]) == 0
    return directory / "cost.html"


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """Loops k0 to k24, each cheaper than the last; one with no loop; one that is left alone."""
    source = "".join(looping(f"k{number}", 2 * number) for number in range(25))
    source += f".kernel straight\n{TWO_ADDRESSES}s_endpgm\n.kernel alone\ns_endpgm"
    return written(tmp_path_factory.mktemp("many"), source)


def test_the_summary_counts_kernels_and_says_that_these_are_estimates(page, many):
    page.open(many)
    summary = page.find("#summary").text
    assert "25 of 27 kernels would be slower in the main loop" in summary
    assert "1 kernel with no loop would be slower too." in summary
    assert "These are estimates" in summary
    assert sum(map(int, page.each(".bands .number"))) == 25
    widths = page.each(".ranges .least", "each.getBoundingClientRect().width")
    assert len(widths) == 10
    assert widths == sorted(set(widths), reverse=True)


def test_the_table_is_ranked_and_holds_one_page_at_a_time(page, many):
    page.open(many)
    assert page.names() == [f"k{number}" for number in range(20)]
    page.find("#next").send_keys(Keys.ENTER, Keys.ENTER)
    assert page.names() == ["k20", "k21", "k22", "k23", "k24", "straight", "alone"]
    assert page.each("#rows .slowdown")[-1] == "unchanged"
    page.find("#previous").send_keys(Keys.ENTER)
    assert page.names()[0] == "k0"


def test_the_keyboard_alone_filters_sorts_and_opens_a_loop(page, many):
    page.open(many)
    page.press(Keys.TAB * 2, Keys.ENTER, Keys.TAB, "K2")
    assert page.names() == ["k2", "k20", "k21", "k22", "k23", "k24"]
    page.press(Keys.TAB * 5, Keys.ENTER)
    assert page.each("[aria-sort=descending]") == ["Cycles before"]
    assert page.names() == ["k24", "k23", "k22", "k21", "k20", "k2"]
    page.press(Keys.ENTER)
    assert page.names()[0] == "k2"
    page.press(Keys.TAB * 3, Keys.ENTER)
    assert page.each(".loop[open] > summary .name") == ["k0", "k2"]


def test_the_lists_filter_by_rule_and_by_effect(page, many):
    page.open(many)
    Select(page.find("#rule")).select_by_visible_text("ds-2addr")
    assert page.find("#status").text.endswith("of 26")
    Select(page.find("#kind")).select_by_value("loop")
    assert page.find("#status").text.endswith("of 25")
    Select(page.find("#kind")).select_by_value("occupancy")
    assert (page.names(), page.find("#status").text) == ([], "No kernel matches.")


def test_a_loop_marks_changes_and_stalls_with_signs_as_well_as_colour(page, many):
    page.open(many)
    assert page.each("#kernel-1 del") == ["\N{MINUS SIGN}ds_load_2addr_b32 v[2:3], v0 offset1:8"]
    assert page.each("#kernel-1 ins") == ["+ds_load_b32 v2, v0", "+ds_load_b32 v3, v0 offset:32"]
    assert page.each("#kernel-1 .same > *")[:2] == ["s_wait_dscnt 0x0stall 51"] * 2  # LDS takes 52 cycles.
    assert page.each("#kernel-1 .longer") == []


def test_a_stall_that_the_rewrite_adds_stands_out(page, run):
    run("cost", str(LOOPS / "triton_gemm_fp8.co"), "--policy", "cautious", "--html", "cost.html")
    page.open("cost.html")
    added = page.each("#kernel-1 ins:has(.longer)")
    assert any(line.startswith("+s_wait_alu") and "▲ stall" in line for line in added)
    assert "--policy compiler would be cheaper" in page.find("#summary").text


@pytest.mark.parametrize(("scheme", "width"), [("light", 1200), ("dark", 320)])
def test_the_page_follows_the_colour_scheme_and_fits_the_window(page, run, scheme, width):
    run("cost", str(LOOPS / "iree_gemm_fp8.co"), "--html", "cost.html")
    page.open("cost.html", width, scheme)
    assert page.each("html, .listing", "each.scrollWidth <= each.clientWidth") == [True, True]
    [paper] = page.each("body", r"Number(getComputedStyle(each).backgroundColor.match(/\d+/))")
    assert (paper < 128) == (scheme == "dark")
    assert page.each("[src], link, [href]:not([href^='#'])") == []


def test_names_stay_text(page, directory):
    name = '</script><i id="x">&amp;\'{{1}}<!--'
    placeholder = "k" * len(name)
    data = support.build(looping(placeholder, 0)).replace(placeholder.encode(), name.encode())
    page.open(written(directory, data, "<i>\udcff.co"))
    assert page.each(".name") == [name] * 3
    assert page.each("a.name", "each.title") == [name] * 2
    assert page.each("i") == []
    assert "<i>\\udcff.co" in page.find("header").text


def test_a_mangled_name_is_shown_short_and_found_by_its_symbol(page, directory):
    page.open(written(directory, looping("_Z4gemmILi64EEvPf", 0) + looping("other", 0)))
    page.find("#search").send_keys("ILi64E")
    assert WebDriverWait(page.driver, 30).until(lambda _: page.names()) == ["gemm<64>"]


def test_a_listing_that_is_too_long_is_cut_and_says_so(directory, monkeypatch):
    monkeypatch.setattr("hotswap.cli.page.listing.MOST_LINES", 10)
    text = written(directory, looping("long", 20, sites=5)).read_text()
    assert text.count('class="pair same"') + text.count('<span class="sign">+') == 10
    assert "17 unchanged instructions" in text
    assert "Cut short by 9 lines" in text  # of 3 for context, 3 for each site, and the branch


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [("clean.co", 0, "<b>none</b> would be slower"), ("refused.co", 1, "Incomplete")],
)
def test_a_page_with_no_slowdown_says_why(run, path, status, words):
    assert run("cost", path, "--html", "cost.html").status == status
    assert words in Path("cost.html").read_text()


def test_the_page_replaces_no_input_and_bad_input_replaces_no_page(run):
    before = Path("in.co").read_bytes()
    assert "would replace the input" in run("cost", "in.co", "--html", "in.co").err
    Path("broken.co").write_bytes(before[:100])
    assert run("cost", "broken.co", "--html", "in.co").status == 2
    assert Path("in.co").read_bytes() == before


def test_standard_output_takes_the_page_alone(run):
    out = run("cost", "in.co", "--html", "-").out
    assert out.startswith("<!doctype html>")
    assert out.endswith("</html>")
    assert run("cost", "in.co", "--html", "-", "--json").status == 2
