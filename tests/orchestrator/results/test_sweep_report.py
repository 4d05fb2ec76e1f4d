"""A sweep as an axis, the options that choose and name what is shown, and parts that fit a page."""

import io
import re
import shutil
import subprocess
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import pbrl_api
from orchestrator.results.effects import Curve
from orchestrator.results.frames import Results
from orchestrator.results.report import axes, output
from orchestrator.results.report.control import REPORT, findings, results
from orchestrator.results.report.study import Options
from tests.orchestrator.results.test_scores import part_of, section_of
from tests.support import finished_copy, tiny, tiny_spec

WALK, STAND, RATE = "walker-walk", "walker-stand", "teacher.mistake_rate"
RATES = (0.1, 0.2, 0.3)
NOISY = (
    "labeller=mistake",
    "conditions={true-reward: {labeller: none}, oracle: {labeller: oracle}, pebble: {}, "
    "rime: {reward.epochs: 3}, smooth: {reward.smoothing: 0.1}}",
    f"sweep={{{RATE}: [0.3, 0.1, 0.2]}}",
)
# The final return on either task, to which each seed adds its number.
FINALS = {
    "true-reward": (998.5,) * 3,
    "oracle": (950,) * 3,
    "pebble": (900, 500, 100),
    "rime": (800, 700, 600),
    "smooth": (700, 400, 200),
}


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """Made-up results of three methods at three rates of mistakes, with four seeds on two tasks."""
    folder = tmp_path_factory.mktemp("store")
    found = Results(tiny(folder, *NOISY, f"tasks=[{WALK}, {STAND}]", "seeds=0-3"))
    runs, points = [], []
    for run in found.status.runs:
        method, _, rate = run.condition.partition(f"_{RATE}-")
        final = FINALS[method][RATES.index(float(rate or 0.1))] + run.seed
        runs.append(run._replace(state="done", final_return=final, digest=run.id))
        key = (run.task, run.condition, 0, run.seed)
        points += [(*key, "return/true", step, final * step / 140) for step in range(20, 141, 20)]
        if method == "rime":
            points += [(*key, "custom/flips", n, float(rate) * n + run.seed) for n in (50, 100)]
    found.status = replace(found.status, runs=runs)
    found.metrics = pd.DataFrame(points, columns=found.metrics.columns)
    return found


def texts(typeset):
    return [list(typeset.cells), *([text for text, _ in row] for row in typeset.rows)]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (["sweep={labeller: [noisy, oracle]}"], [("noisy", {}), ("oracle", {})]),
        (
            ["sweep={sac.lr: [0.001, 0.00001], labeller: [noisy, oracle]}"],
            [(name, {"sac.lr": lr}) for lr, name in product((1e-3, 1e-5), ("noisy", "oracle"))],
        ),
        (
            [
                "conditions={a_b: {}, c: {labeller: none}}",
                "sweep={rounds.query: [uniform, entropy]}",
            ],
            [("a_b", {"rounds.query": "uniform"}), ("a_b", {"rounds.query": "entropy"}), ("c", {})],
        ),
        (
            ["conditions={a: {}, b: {sac.width: 32}}", "sweep={sac.width: [8, 16]}"],
            [("a", {"sac.width": 8}), ("a", {"sac.width": 16}), ("b", {"sac.width": 32})],
        ),
    ],
)
def test_a_condition_is_a_method_at_a_place_in_the_sweep(changes, expected):
    found = axes.positions(tiny_spec(*changes)).values()
    assert [(each.method, each.values) for each in found] == expected


def test_a_table_has_methods_against_the_swept_values(noisy):
    section = section_of(REPORT.study(noisy), "final-returns")
    head, *rows = texts(section.compact)
    assert head == ["task", RATE, *FINALS]
    assert [row[:2] for row in rows] == [
        [task, str(rate)] for task in (WALK, STAND, "all tasks") for rate in RATES
    ]
    # The seeds 0 to 3 have a mean of 1.5, and a standard error of 0.65.
    assert rows[2][3:] == [f"{mean} ± 0.6" for mean in (951.5, 101.5, 601.5, 201.5)]
    table = pd.read_csv(io.BytesIO(section.files["final-returns.csv"])).set_index("condition")
    row = table[table.task == WALK].loc[f"rime_{RATE}-0.2"]
    assert (row.method, row[RATE], row["mean"]) == ("rime", 0.2, 701.5)


def test_figures_have_a_panel_for_each_value_or_the_value_as_an_axis_and_one_colour_a_method(noisy):
    curves, along = (output.figure(noisy, k, Options()) for k in ("figure3", "final-returns-sweep"))
    titles = [" ".join(each.get_title().split()) for each in curves.axes]
    assert titles == [f"{task} {RATE} = {rate}" for task in (WALK, STAND) for rate in RATES]
    colours = set()
    for panel in (*curves.axes, *along.axes):
        lines = {each.get_label(): each for each in panel.lines if each.get_label() in FINALS}
        assert list(lines) == list(FINALS)
        colours |= {(method, line.get_color()) for method, line in lines.items()}
    assert len(colours) == len({colour for _, colour in colours}) == 5
    assert lines["pebble"].get_xydata().tolist() == [[0.1, 901.5], [0.2, 501.5], [0.3, 101.5]]


def test_methods_are_compared_within_a_value_and_never_across(noisy):
    study = REPORT.study(noisy)
    said = {each.heading: each.paragraphs[0] for each in findings.of_results(study)}
    assert said[""].startswith("rime did best on 4 of the 6 cases, and pebble on 2.")
    assert said[f"{WALK}, {RATE} = 0.1"].startswith("pebble did best")
    hardest = said[f"{WALK}, {RATE} = 0.3"]
    assert hardest.startswith("rime did best") and "400.0 above smooth" in hardest
    assert "Outside the sweep, oracle reached 951.5" in hardest
    # Two of 70 splits part the runs so well, and each of six cases has three pairs of methods.
    assert "p = 0.029 in a permutation test, or 0.51 allowing for the best of 18" in hardest
    assert "unlikely" not in hardest

    table = results.improvements(study).query(f"task == '{WALK}'")
    rates = [set(re.findall(r"0\.\d", both)) for both in table.condition + " " + table.against]
    assert max(map(len, rates)) == 1 and len(table) == 3 * (3 + 3 * 2) + 1


def test_any_metric_gets_its_curves_and_its_final_table(noisy):
    options = Options(["custom/flips"], rename={"custom/flips": "Flips"})
    table = part_of(study := REPORT.study(noisy, options), "custom-flips-final").make(study)
    assert set(table.condition) == {f"rime_{RATE}-{rate}" for rate in RATES}
    assert sorted(table["mean"][table.task == WALK]) == pytest.approx([11.5, 21.5, 31.5])
    panel = output.figure(noisy, "custom-flips-curves", options).axes[0]
    assert panel.lines[0].get_xydata().tolist() == [[50, 6.5], [100, 11.5]]
    assert panel.get_ylabel() == "Flips"


def test_only_chooses_conditions_and_changes_none_of_their_scores(noisy):
    study = REPORT.study(noisy, Options(only=["rime", "pebble*0.3"]))
    scores = results.normalised_scores(study).query(f"task == '{WALK}'")
    assert dict(zip(scores.condition, scores["mean"], strict=True)) == pytest.approx(
        {f"pebble_{RATE}-0.3": 0.1015}
        | {
            f"rime_{RATE}-{rate}": each
            for rate, each in zip(RATES, (0.8015, 0.7015, 0.6015), strict=True)
        }
    )
    spans = results.normalised_returns(study)
    assert list(spans.normalised_return[:3]) == pytest.approx([0.1015] * 3)
    assert "smooth" not in output.render_page(REPORT, study, []).partition("<details>")[0]


HOSTILE = r"=1+1 <b>$x^$ \input{a} 5% & #_~"


def test_a_new_name_is_shown_everywhere_and_stays_text(noisy):
    options = Options(rename={"rime": HOSTILE, RATE: "<i>noise"})
    section = section_of(study := REPORT.study(noisy, options), "final-returns")
    page = output.render_page(REPORT, study, [section])
    assert "&lt;b&gt;" in page and not re.search("<b>|<i>|rime", page)
    table = pd.read_csv(io.BytesIO(section.files["final-returns.csv"]))
    assert f"'{HOSTILE}" in set(table.method) and not table.condition.str.startswith("=").any()
    for name in ("final-returns.tex", "final-returns-compact.tex"):
        latex = section.files[name].decode()
        assert r"$\backslash$input\{a\}" in latex and r"5\% \&" in latex and r"\input" not in latex
    figure = output.figure(noisy, "final-returns-sweep", options)
    figure.savefig(io.BytesIO())  # As mathematics, the name would not parse.
    assert HOSTILE in [each.get_text() for each in figure.legends[0].texts]


@pytest.mark.slow
def test_tables_fit_across_a_page_of_two_columns(noisy, tmp_path):
    if not shutil.which("pdflatex") or subprocess.call(["kpsewhich", "booktabs.sty"]):
        pytest.skip("needs pdflatex, with booktabs")
    long = {"pebble": "PEBBLE with the hyperparameters of B-Pref", "rime": HOSTILE}
    study = REPORT.study(noisy, Options(rename=long))
    body = "".join(
        f"\\begin{{table*}}\n{data.decode()}\\end{{table*}}\\clearpage\n"
        if "compact" in name
        else f"\\onecolumn\n{data.decode()}\\twocolumn\n"  # As in an appendix.
        for part in ("final-returns", "scores", "improvement", "table1")
        for name, data in section_of(study, part).files.items()
        if name.endswith(".tex")
    )
    start = r"\documentclass[twocolumn]{article}\usepackage{booktabs}\textwidth=6.75in"
    (tmp_path / "paper.tex").write_text(f"{start}\\begin{{document}}\n{body}\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "Overfull" not in log and "too large" not in log


def test_a_figure_too_tall_for_a_page_goes_on_in_another(noisy):
    plot = results.final_intervals(REPORT.study(noisy))
    sheets = plot.sheets(3.25)
    assert plot.figure(3.25).get_figheight() > 9 >= max(each.get_figheight() for each in sheets)
    assert sum(len(each.axes) for each in sheets) == 9


def test_the_reward_s_curves_fit_a_column_and_its_inputs_say_which_runs_are_unfinished(
    tmp_path, monkeypatch
):
    x = np.arange(5.0)
    curves = [Curve(f"input {number}", 1 / 8, x, x, x) for number in range(8)]
    monkeypatch.setattr("orchestrator.results.effects.latest_curves", lambda *_: curves)
    found = Results(tiny(tmp_path, "seeds=0-2", "conditions={a: {}, b: {labeller: noisy}}"))
    figure = output.figure(found, "reward-curves-column", Options())
    assert figure.get_figwidth() == 3.25 and figure.get_figheight() < 6
    assert [each.get_text() for each in figure.legends[0].texts] == ["a", "b"]
    one, other = (line.get_color() for line in figure.legends[0].legend_handles)
    assert [line.get_color() for line in figure.axes[0].lines] == [one] * 3 + [other] * 3
    table = section_of(REPORT.study(found), "reward-inputs").files["reward-inputs.csv"]
    assert b"3 runs, partial: 3 unfinished" in table


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--metric=reward/los", 'did you mean "reward/loss"'),
        ("--metric=zzzz", "they have logged labels/asked"),
        ("--only=rime*", "matches none of the conditions: oracle"),
        ("--only=", "expected a name"),
        ("--rename=oracle", "expected OLD=NEW"),
        ("--rename=oracle=", "expected OLD=NEW"),
        ("--rename=oracle=a\nb", "on one line"),
        ("--rename=orakle=Ours", 'did you mean "oracle"'),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(tmp_path, pbrl, option, message):
    finished_copy(tmp_path / "pbrl-runs")
    code, _, errors = pbrl("report", option)
    assert code == 2 and message in " ".join(errors.split())
    assert not (tmp_path / "tiny-report").exists()


def test_two_methods_cannot_get_one_name(noisy):
    with pytest.raises(pbrl_api.Error, match='two conditions would be called "pebble"'):
        REPORT.study(noisy, Options(rename={"rime": "pebble"}))


def test_a_notebook_has_the_same_options_and_gets_matplotlib_s_figures(tmp_path, drawn, no_films):
    finished_copy(tmp_path / "store")
    experiment = pbrl_api.load("tiny", store=tmp_path / "store")
    metrics = ["reward/loss", "speed/steps_per_second"]
    options = {"metric": metrics, "only": "ora*", "rename": {"oracle": "a=b"}}
    experiment.report(tmp_path / "out", **options)
    losses = experiment.metrics.query("metric == 'reward/loss'").value
    (row,) = pd.read_csv(tmp_path / "out/reward-loss-final.csv").itertuples()
    assert (row.condition, row.mean) == ("a=b", pytest.approx(losses.iloc[-1]))
    assert (tmp_path / "out/speed-steps_per_second-curves.pdf").exists()

    figure = experiment.figure("reward-loss-curves", **options)
    assert isinstance(figure, Figure) and list(figure.axes[0].lines[0].get_ydata()) == list(losses)
    for name, keywords, message in (
        ("figure33", {}, 'did you mean "figure3"'),
        ("final-returns", {}, "is a table"),
        ("ratings", {}, "since no segment has been rated"),
        ("figure3", {"only": 3}, "expected a name"),
        ("figure3", {"rename": "a=b"}, "expected a dictionary"),
    ):
        with pytest.raises(pbrl_api.Error, match=message):
            experiment.figure(name, **keywords)
