#!/usr/bin/env bash
# Builds otelcol and jaeger for test_collector.py, into the folder given. It needs Go and takes some minutes.
set -euo pipefail
mkdir -p "${1:?usage: build_collector.sh FOLDER}"
GOBIN=$(cd "$1" && pwd)
export GOBIN
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

collector=go.opentelemetry.io/collector
version=v0.165.0
cat > builder.yaml <<YAML
dist: {name: otelcol, version: ${version#v}, output_path: ./otelcol}
receivers:
  - gomod: $collector/receiver/otlpreceiver $version
processors:
  - gomod: $collector/processor/memorylimiterprocessor $version
  - gomod: $collector/processor/batchprocessor $version
exporters:
  - gomod: $collector/exporter/otlpexporter $version
  - gomod: $collector/exporter/debugexporter $version
YAML
go run "$collector/cmd/builder@$version" --config builder.yaml
mv otelcol/otelcol "$GOBIN"

# Jaeger 2 is in the module of Jaeger 1, whose 1.75.0 was released together with 2.12.0.
go mod init scratch
go get -tool github.com/jaegertracing/jaeger/cmd/jaeger@v1.75.0
go install github.com/jaegertracing/jaeger/cmd/jaeger
