"""The report's arithmetic, which runs may be committed, and the page that is made from them."""

import pytest

from benchmarks import figures, page, report, results


def case(name, family, ours, torch, **others):
    return {
        "name": name,
        "family": family,
        "drawn": False,
        "shapes": "[1]",
        "dtype": "float32",
        "bytes": 3e9,
        "flops": 0,
        "seconds": {"gpu_tensor": ours, "torch": torch, "jax": 1.5e-3},
        "host_seconds": {},
        "error": {},
        "extra_bytes": {},
        "notes": {},
        **others,
    }


@pytest.fixture
def run():
    """Made-up times, on a made-up card."""
    return {
        "device": "Test card",
        "details": "",
        "simulated": False,
        "commit": "abc",
        "date": "2000-01-01",
        "scope": "full",
        "complete": True,
        "load": 0.0,
        "versions": {"gpu_tensor": "1", "torch": "2"},
        "blas": {},
        "has_fair_settings": True,
        "absent": {},
        "ceilings": {"bytes": 3e12, "float32": 1e14, "16-bit": 6e14},
        "cases": [
            case("product", "A", 2e-3, 1e-3, flops=1.5e11),
            case("first", "G", 2e-3, 8e-3),
            case("second", "G", 1e-3, 16e-3),
            case("drawn", "G", 1e-3, 1, drawn=True),
            case("4x4", "R", 1e-3, 1),
        ],
    }


def cells(table, first):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]
    return next(row for row in rows if row[0] == first)


def test_a_case_is_held_against_the_nearer_limit_and_the_best_peer(run):
    table = report.cases_table(run)
    assert cells(table, "A")[3:8] == ["2.00 ms", "75.0 TFLOP/s", "75%", "0.50x", "0.50x torch"]
    assert cells(table, "G")[3:8] == ["2.00 ms", "1500 GB/s", "50%", "4.00x", "0.75x jax"]


def test_times_without_cublas_get_a_column_and_means_but_are_no_peer(run):
    assert "cuBLAS" not in report.markdown(run)
    for each, seconds in zip(run["cases"], (4e-3, 1e-3, 1e-3, 1e-3, 1e-3), strict=True):
        each["seconds"]["gpu_tensor without cuBLAS"] = seconds
    table = report.cases_table(run)
    assert cells(table, "")[6:9] == ["vs torch", "Without cuBLAS", "vs best peer"]
    assert cells(table, "G")[6:9] == ["4.00x", "8.00x", "0.75x jax"]
    assert cells(report.families_table(run), "A")[2:5] == ["0.50x", "2.00x missed", "0.25x"]
    overall = cells(report.overall_table(run), "torch, without cuBLAS")
    assert (overall[3], overall[6]) == ("1.68x", "0.25x product")
    run["cases"][0]["notes"]["gpu_tensor without cuBLAS"] = "wrong result"
    assert figures.failures(run) == ["product"]


def test_families_count_equally_and_without_their_drawn_shapes(run):
    assert cells(report.families_table(run), "G")[2:6] == [
        "8.00x",
        "1.00x met",
        "71%",
        "92% missed",
    ]
    overall = cells(report.overall_table(run), "torch")
    assert overall[2:4] + overall[6:] == ["AG", "2.00x", "0.50x product", "0.95x missed"]


def test_one_slow_small_case_is_not_hidden_by_the_mean(run):
    run["device"] = "cpu"
    run["cases"].append(case("slice", "R", 1, 0.1))
    assert cells(report.families_table(run), "R")[2:4] == ["10.00x", "each 0.67x missed"]


def test_on_the_cpu_kinds_of_op_count_equally(run):
    run["device"] = "cpu"
    run["cases"] += [case("short", "H", 1, 1 / 64), case("topk", "P", 1, 100)]
    assert figures.overall(figures.groups(run, drawn=False), "torch")[0] == pytest.approx(0.5**0.5)


@pytest.mark.parametrize(
    "change",
    [
        {"scope": "quick"},
        {"scope": "partial"},
        {"complete": False},
        {"simulated": True},
        {"device": "cpu", "load": 1.5},
        {"versions": {"gpu_tensor": "1"}},
    ],
)
def test_only_a_whole_real_run_replaces_the_committed_one(run, change):
    assert results.is_fit_to_commit(run)
    assert not results.is_fit_to_commit(run | change)


def test_the_page_says_whether_a_gpu_was_measured(run, tmp_path):
    results.save(run | {"device": "cpu"}, tmp_path / "cpu.json")
    assert "No GPU has been measured" in page.text(tmp_path)
    results.save(run, results.path_of(run["device"], tmp_path))
    assert "No GPU has been measured" not in page.text(tmp_path)
    assert "results/test-card.png" in page.text(tmp_path)
    results.save(run | {"simulated": True}, tmp_path / "simulated.json")
    with pytest.raises(ValueError, match="simulated"):
        page.text(tmp_path)


@pytest.fixture
def cpu_page(run, tmp_path):
    def on_cpu(name, family, torch, numpy=None, ours=1e-3, **others):
        seconds = {"gpu_tensor": ours, "torch": torch} | ({"numpy": numpy} if numpy else {})
        return case(name, family, ours, torch) | {"seconds": seconds} | others

    run["device"] = "cpu"
    run["versions"]["numpy"] = "3"
    run["blas"] = {"numpy": "OpenBLAS 0.3 (Zen)", "torch": "MKL"}
    run["cases"] = [
        on_cpu("product", "B", 2e-3, 1e-3),
        on_cpu("square", "A", 2e-3, 1e-3),
        on_cpu("sum", "G", 16e-3, 32e-3),
        on_cpu("x.half()", "EL", 1e-4, dtype="float16"),
        on_cpu("x.flip(0)", "EL", 5e-4),
        on_cpu("x.sort()", "EL", 20e-3),
        on_cpu("like x.sort()", "EL", 1e-9, drawn=True),
        on_cpu("x.tril()", "ES", 1e-6, ours=2e-5),
    ]

    def text():
        results.save(run, tmp_path / "cpu.json")
        return page.text(tmp_path)

    return text


def test_the_page_leads_with_the_best_peer_and_has_no_targets(cpu_page):
    text = cpu_page()
    first, second, *_ = [line for line in text.splitlines() if line.startswith("|")][2:]
    assert cells(first, "Matmul, reductions, softmax and gather")[3:] == ["4.00x", "1.00x"]
    assert cells(second, "Everyday expressions, 5000x700")[1:] == ["3", "PyTorch", "1.00x", "0.50x"]
    assert "A peer is faster in 3 of 7 cases" in text
    assert text.index("`x.half()`") < text.index("`x.flip(0)`") < text.index("`x.tril()`")
    assert "target" not in text.lower()


def test_a_lead_that_is_only_that_of_a_blas_is_called_so(run, cpu_page):
    assert "OpenBLAS, which on this processor is 2.00x as fast as" in " ".join(cpu_page().split())
    run["cases"][1]["seconds"]["torch"] = 1e-3
    assert "as fast as" not in " ".join(cpu_page().split())


@pytest.mark.usefixtures("cpu_page")
def test_the_command_holds_the_cpu_to_its_targets(run):
    overall = report.overall_table(run)
    assert cells(overall, "best peer")[3:6] == ["4.00x", "1.80x met", "1.00x"]
    (large,) = (line for line in overall.splitlines() if "5000x700" in line)
    assert cells(large, "torch")[4:] == ["1.10x missed", "0.50x", "0.50x x.flip(0)", "0.40x met"]
    assert "16-bit" not in report.markdown(run)


def test_the_page_is_in_step_with_the_results():
    assert page.PAGE.read_text(encoding="utf-8") == page.text(), "run: python -m benchmarks.page"
