"""The default tests again, in a new environment with the oldest SDKs that pyproject.toml allows."""

import re
import sys

import pytest
from test_install import ROOT, run

pytestmark = pytest.mark.real


def test_the_oldest_supported_releases(tmp_path):
    project = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    lowest = set(re.findall(r'"(openai|anthropic|google-genai|opentelemetry-sdk|wrapt|jiter)>=([\d.]+)', project))
    assert len(lowest) == 6
    run(sys.executable, "-m", "venv", tmp_path, cwd=ROOT)
    python = tmp_path / "bin/python"
    run(python, "-m", "pip", "install", "-e", ".[test]", *map("==".join, lowest), cwd=ROOT)
    assert "httpx2" not in run(python, "-c", "import openai; print(openai.DefaultHttpxClient.__mro__)", cwd=ROOT)
    run(python, "-m", "pytest", "-q", "-n", "auto", "--dist", "loadfile", cwd=ROOT)
