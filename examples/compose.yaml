# docker compose -f examples/compose.yaml up -d
# Neither program asks for a password, so ports are on loopback.

name: tryspan

services:
  collector:
    image: otel/opentelemetry-collector:0.165.0
    volumes:
      - ../otel-collector.yaml:/etc/otelcol/config.yaml:ro
    ports:
      - "127.0.0.1:4317:4317" # OTLP over gRPC
      - "127.0.0.1:4318:4318" # OTLP over HTTP
    depends_on: [jaeger]

  jaeger: # keeps traces in memory, until it stops
    image: jaegertracing/jaeger:2.12.0
    ports:
      - "127.0.0.1:16686:16686" # the UI
