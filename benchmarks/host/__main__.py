"""`python -m benchmarks.host` measures the host's share of GPU work, and rewrites its results."""

import argparse
import os
import platform
import tempfile
from datetime import date

from pytest_benchmark.utils import get_commit_info

from benchmarks import page, results
from benchmarks.host import idle_driver, measures, report


def measured(folder):
    os.environ["GPU_TENSOR_CACHE_DIR"] = folder
    driver = idle_driver.install(folder)
    from gpu_tensor.backends.cuda.runtime import cupy_api

    commit = get_commit_info()
    return {
        "machine": f"{os.cpu_count()} cores, {platform.machine()}",
        "versions": f"Python {platform.python_version()}, {cupy_api.versions()}",
        "date": date.today().isoformat(),
        "commit": commit["id"][:7] + "-dirty" * commit["dirty"],
        "figures": [
            *measures.first_use(),
            *measures.new_lengths(),
            *measures.decode_loop(),
            *measures.repeated_calls(driver),
            *measures.bare_launch(),
        ],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--print-only", action="store_true", help="leave the results as they are")
    is_kept = not parser.parse_args().print_only
    is_busy = os.getloadavg()[0] / os.cpu_count() > results.MOST_LOAD
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        run = measured(folder)
    print(report.markdown(run))
    if is_kept and is_busy:
        print("The machine was busy, so the committed results are as they were.")
    elif is_kept:
        results.save(run, report.PATH)
        print(f"Updated {report.PATH} and {page.write()}.")


if __name__ == "__main__":
    main()
