"""The suite's options, its progress lines and its final report."""

from argparse import ArgumentTypeError

import pytest

import gpu_tensor as gt
from benchmarks import chart, figures, page, report, results
from benchmarks.contenders import PEERS
from benchmarks.families import FAMILIES, chosen_from
from benchmarks.run import DRAWS, Run

RUN = pytest.StashKey[Run]()


def _natural(text):
    if not text.isdecimal():
        raise ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(text)


def pytest_addoption(parser):
    add = parser.getgroup("gpu_tensor benchmarks").addoption
    add("--quick", action="store_true", help="fewer rounds, no drawn shapes, eager peers only")
    add("--family", type=chosen_from(FAMILIES), help="only these families, such as D or G,H")
    add("--peers", type=chosen_from(PEERS), help=f"only these peers, of {','.join(PEERS)}")
    add("--device", choices=["cpu", "cuda"], help="by default, the GPU if there is one")
    add("--draws", type=_natural, help=f"shapes drawn from each family (default {DRAWS})")
    add("--seed", type=_natural, default=0, help="of the data and the drawn shapes")
    add("--output", default=results.LATEST, help="the folder for the JSON file and the chart")
    add("--resume", action="store_true", help="go on with the run in that folder")
    add("--commit", help="the commit to record, where the checkout has no .git")
    add("--tiny", action="store_true", help="tiny sizes, to test the suite itself")


def pytest_configure(config):
    options = config.option
    options.benchmark_quiet = True  # its own table knows nothing of peers or limits
    # The project's tests turn warnings into errors, and the peers give many.
    config.addinivalue_line("filterwarnings", "ignore")
    if options.help:
        return
    try:
        options.device = options.device or gt.get_default_device().type
        config.stash[RUN] = Run(options)
    except (OSError, RuntimeError, ValueError) as error:
        raise pytest.UsageError(str(error)) from None


def pytest_report_collectionfinish(config):
    if results.is_disturbed(config.stash[RUN].record):
        return "The machine is busy, so these times will mislead and will not be committed."
    return []


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        metafunc.parametrize("name", metafunc.config.stash[RUN].remaining)


@pytest.fixture(scope="session")
def run(request):
    return request.config.stash[RUN]


def pytest_report_teststatus(report):
    if report.when == "call" and report.passed and report.user_properties:
        return "passed", ".", dict(report.user_properties)["progress"]
    return None


def pytest_sessionfinish(session):
    """A failure before the run was resumed counts too."""
    if not session.exitstatus and figures.failures(session.config.stash[RUN].record):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    run, say = config.stash[RUN], terminalreporter.write_line
    if not run.record["cases"] or config.option.collectonly:
        return
    say("\n" + report.markdown(run.record))
    chart.draw(run.record, run.path.with_suffix(".png"))
    say(f"Wrote {run.path} and {run.path.with_suffix('.png').name}.")
    if results.is_fit_to_commit(run.record) and config.option.output == results.LATEST:
        say(f"Updated {results.commit(run.path)} and {page.write()}.")
    else:
        say(
            "The committed results are as they were. "
            "docs/internals/benchmarks.md says what replaces them."
        )
