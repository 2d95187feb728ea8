import json
from xml.etree import ElementTree

import pytest

from benchmarks import __main__ as command_line, chart, headline, report, whole_jobs

MEMORY = {"torch MB": 100, "plugrad MB": 90}
RESULTS = {
    "machine": "2 cores of A & B",
    "software": "Python",
    "minutes": [3],
    "jobs": {
        "epoch": {"torch": 10, "empty cache": 15, "plugrad": 12, **MEMORY},
        "serve": {"torch": 10, "empty cache": 6, "plugrad": "result disagrees", **MEMORY},
    },
    "steps": {
        "tiny": {"numpy-jit": 1, "numpy-eager": 2, "torch": 9, "jax.jit": 8},
        "mlp": {"numpy-jit": 4, "torch": 2, "jax.jit": 3, "torch.compile": "over 120 s"},
    },
}


def test_the_report_starts_with_the_headline_and_what_it_lacks():
    text = report.markdown(RESULTS).split("## jobs")[0]
    assert "| Fine-tuning MiniLM for an epoch | 1.20 | 1.50 | 0.90 |" in text
    assert "| Small training steps (2) | PyTorch, jax.jit | 0.12 to 2.00 | 0.50 |" in text
    assert "plugrad on serve (result disagrees); torch.compile on mlp (over 120 s)" in text


def test_every_job_has_a_title():
    assert [x for rows in whole_jobs.JOBS.values() for x in rows.values()] == list(headline.JOBS)


def test_bars_and_dots_are_to_scale_and_a_loss_has_its_colour():
    picture = ElementTree.fromstring(chart.svg(RESULTS))
    _, loss, win = picture.findall("{*}rect")
    assert (loss.get("fill"), win.get("fill")) == (chart.LOSS, chart.WIN)
    unit = float(loss.get("width")) / 1.2
    assert float(win.get("width")) / unit == pytest.approx(0.5)
    dots = [(float(dot.get("cx")) - chart.LEFT) / unit for dot in picture.findall("{*}circle")]
    assert dots == pytest.approx([1.5, 0.125, 2])
    assert (
        picture.find(f"{{*}}path[@stroke='{chart.INK}']")
        .get("d")
        .startswith(f"M{chart.LEFT + unit:.1f} ")
    )
    assert "2 cores of A & B" in "".join(picture.itertext())


def test_redrawing_keeps_the_numbers_even_with_fresh(tmp_path):
    (tmp_path / "round.json").write_text(json.dumps(RESULTS))
    copy = tmp_path / "headline.svg"
    command_line.main(["--fresh", "--redraw", "--out", str(tmp_path), "--chart", str(copy)])
    assert json.loads((tmp_path / "round.json").read_text()) == RESULTS
    assert (tmp_path / "round.md").read_text() == report.markdown(RESULTS)
    assert copy.read_text() == (tmp_path / "round.svg").read_text() == chart.svg(RESULTS)
