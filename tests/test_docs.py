import runpy

from support import ROOT


def test_the_osc_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs/make_osc.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run python docs/make_osc.py"
