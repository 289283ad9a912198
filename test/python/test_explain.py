"""What `explain` says, and its page in a browser."""

import html
import json
import re
import shutil
import subprocess

import pytest
import torch

import autopar
from models import MEGATRON, gpt2, token_batches
from stack import Imported, stack
from training import SGD

PIPELINE = {"optimizer": SGD, "mesh": "dp=2,pp=2,tp=2", "micro_batches": 3, "auto": {}}
# It measures the page from outside, since that has no script and allows none.
HARNESS = """<iframe src="page.html" style="width: WIDTHpx; height: 900px"></iframe><pre></pre>
<script>onload = () => {
  const page = document.querySelector("iframe").contentDocument;
  const all = query => [...page.querySelectorAll(query)];
  document.querySelector("pre").textContent = JSON.stringify({
    tags: [...new Set(all("*").map(element => element.localName))],
    text: page.body.textContent,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    heights: Object.fromEntries(all("section").map(own => [own.id, own.offsetHeight])),
    ranks: all("#mesh rect").length,
    tasks: all("#timeline rect title").map(title => title.textContent.split(":")[0]),
    layers: all("#memory polygon").map(layer => layer.getBoundingClientRect().width),
  });
}</script>"""


@pytest.fixture(scope="module")
def model():
    return Imported(gpt2(layers=4), token_batches())


@pytest.fixture(scope="module")
def explanation(model):
    return autopar.explain(model.program, PIPELINE)


def render(explanation, folder, width=1200):
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    explanation.save(folder / "page.html")
    (folder / "harness.html").write_text(HARNESS.replace("WIDTH", str(width)))
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files"]
    options += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    options += ["--no-proxy-server", f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    command = ["chromium", *options, (folder / "harness.html").as_uri()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    return json.loads(html.unescape(re.search("<pre>(.*)</pre>", result.stdout, re.S)[1]))


def test_it_holds_the_report_of_the_same_compilation(model, explanation):
    report = autopar.compile(model.program, PIPELINE).report()
    for key in report.keys() - {"programs", "warnings"}:
        assert explanation.report[key] == report[key]
    for own, other in zip(explanation.report["programs"], report["programs"], strict=True):
        assert own["peak_bytes"] == other["peak_bytes"]
        assert len(own["collectives"]) == len(other["collectives"])


def test_its_figures_add_up(explanation):
    report = explanation.report
    parts = sum(report[f"{part}_seconds"] for part in ("compute", "communication", "idle"))
    assert parts == pytest.approx(report["predicted_step_seconds"])
    for program in report["programs"]:
        scratch = max(map(sum, zip(*program["memory"].values(), strict=True)))
        held = scratch + program["parameter_bytes"] + program["optimizer_bytes"]
        assert 0.5 * program["peak_bytes"] < held <= program["peak_bytes"]
    assert report["alternatives"]
    for other in report["alternatives"]:
        assert other["predicted_step_seconds"] > 0.98 * report["predicted_step_seconds"]
        assert other["why_it_lost"] in str(explanation)


def test_the_memory_chart_has_the_resident_weights(model):
    strategy = {"optimizer": SGD, "amp": {"resident_weights": True}}
    [program] = autopar.explain(model.program, strategy).report["programs"]
    assert min(program["memory"]["weight_copies"]) > 0.4 * program["parameter_bytes"]


def test_it_warns_of_a_split_that_is_fully_gathered(model):
    def warnings(**strategy):
        return autopar.explain(model.program, {"optimizer": SGD, **strategy}).report["warnings"]

    half = {"*.c_attn.weight": "_,tp", "*.attn.c_proj.weight": "_,tp"}
    assert any(
        re.search(r"\.py:\d+ in 'transformer.h.\*.attn.c_proj': .* gathered fully over tp", warning)
        for warning in warnings(mesh="tp=2", layouts=half)
    )
    intended = {"layouts": MEGATRON["gpt2"], "sequence_parallel": True, "sharding": {"stage": 3}}
    assert warnings(mesh="dp=2,tp=2", **intended) == []


@pytest.mark.parametrize("width", [420, 1200])
def test_the_page_shows_everything_and_fits(explanation, tmp_path, width):
    page = render(explanation, tmp_path, width)
    sections = ["mesh", "timeline", "memory", "alternatives", "parameters"]
    sections += ["attention", "collectives"]
    assert list(page["heights"]) == sections
    assert min(page["heights"].values()) > 40
    assert page["overflow"] == 0
    assert page["ranks"] == 8
    assert {"F0.0", "F1.2", "B0.2"} <= set(page["tasks"])
    assert len(page["layers"]) >= 3
    assert min(page["layers"]) > width / 2
    for parameter in explanation.report["parameters"]:
        assert parameter["name"] + parameter["dtype"] + parameter["layout"] in page["text"]
    for collective in explanation.report["programs"][-1]["collectives"]:
        assert collective["module"] + collective["source"] + collective["reason"] in page["text"]
    assert not re.search(r"\b(src|href)=|url\(|@import", explanation.html)


def test_names_from_the_model_are_only_text(tmp_path):
    name = "<img src=x onerror='alert(1)'></td><script>&amp;MORE"

    class Odd(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.add_module(name, stack().model)

        def forward(self, x, y):
            return getattr(self, name)(x, y)

    # PyTorch cannot trace a name with a quotation mark or an escape, but a program may have one.
    text = str(autopar.from_torch(Odd(), stack().batches[0])).replace("MORE", r"\22\1B")
    (tmp_path / "odd.mlir").write_text(text)
    program = autopar.load_program(tmp_path / "odd.mlir")
    explanation = autopar.explain(program, PIPELINE | {"recompute": {"modules": ["*img*"]}})
    assert "\x1b" not in str(explanation)
    page = render(explanation, tmp_path)
    assert name.replace("MORE", '"\x1b') + ".blocks.0.up.weight" in page["text"]
    assert not {"img", "script"} & set(page["tags"])
