"""The wheel holds all that the product needs outside a checkout."""

import os
import subprocess
import sys
import zipfile

from tests.support.lab import REPOSITORY
from tests.support.planted import answer, is_analysis, is_verdict, verdict


def test_the_built_wheel_runs_the_starter_suite(lab):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", REPOSITORY]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next((lab.folder / "dist").glob("*.whl"))) as wheel:
        wheel.extractall("installed")
    lab.server.respond = lambda call: (
        verdict(call, {4: 1}) if is_analysis(call) or is_verdict(call) else answer("A")
    )
    # Without `site`, the editable install is out of sight and only its dependencies remain.
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(lab.folder / "installed"), *libraries])}
    arguments = "run starter --limit 1 --model openai/m --judge openai/j"

    ran = subprocess.run(
        [sys.executable, "-S", "-m", "cabbage", *arguments.split()], env=env, capture_output=True, text=True
    )

    assert ran.returncode == 0, ran.stderr
    assert "procedural_flow" in ran.stdout
    web = "services/report/cabbage_report/web"
    for file in (REPOSITORY / web).rglob("*"):
        if file.suffix in (".html", ".css", ".js", ".svg"):
            assert (lab.folder / "installed" / file.relative_to(REPOSITORY / "services/report")).is_file()
