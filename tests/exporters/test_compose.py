"""The collector's and the compose file agree with each other. tests/real/test_collector.py starts the collector."""

import re

import pytest
import yaml
from support.collector import ROOT

COLLECTOR = yaml.safe_load(re.sub(r"\$\{env:\w+:-(.*?)\}", r"\1", (ROOT / "otel-collector.yaml").read_text()))
SERVICES = yaml.safe_load((ROOT / "examples/compose.yaml").read_text())["services"]


@pytest.mark.parametrize("signal", ["traces", "metrics"])
def test_a_pipeline_names_defined_components(signal):
    pipeline = COLLECTOR["service"]["pipelines"][signal]
    for kind in ("receivers", "processors", "exporters"):
        assert set() < set(pipeline[kind]) <= set(COLLECTOR[kind])
    assert pipeline["processors"] == ["memory_limiter", "batch"]


def test_ports_are_published_on_loopback_only():
    assert {port.split(":")[0] for service in SERVICES.values() for port in service["ports"]} == {"127.0.0.1"}


def test_the_containers_are_wired_as_the_collector_expects():
    collector = SERVICES["collector"]
    listening = {each["endpoint"].split(":")[1] for each in COLLECTOR["receivers"]["otlp"]["protocols"].values()}
    assert {port.split(":")[2] for port in collector["ports"]} == listening
    assert (ROOT / "examples" / collector["volumes"][0].split(":")[0]).samefile(ROOT / "otel-collector.yaml")
    (exporter,) = COLLECTOR["service"]["pipelines"]["traces"]["exporters"]
    assert "jaeger" in SERVICES[COLLECTOR["exporters"][exporter]["endpoint"].split(":")[0]]["image"]
