# OTLP in, traces out to Jaeger. The defaults suit the containers of examples/compose.yaml.
# The three variables change the addresses, each as host:port.

receivers:
  otlp:
    protocols:
      # All interfaces of the container, or a published port could not reach it. Outside one, use 127.0.0.1.
      grpc:
        endpoint: ${env:OTLP_GRPC_ADDRESS:-0.0.0.0:4317}
      http:
        endpoint: ${env:OTLP_HTTP_ADDRESS:-0.0.0.0:4318}

processors:
  memory_limiter: # first in each pipeline, so that senders are told to slow down
    check_interval: 1s
    limit_mib: 400
    spike_limit_mib: 80
  batch:
    timeout: 1s

exporters:
  otlp_grpc/jaeger:
    endpoint: ${env:JAEGER_ADDRESS:-jaeger:4317}
    tls:
      insecure: true
  debug: # Jaeger stores no metrics, so they are counted in the collector's log. Put your metrics backend here.
    verbosity: basic

service:
  telemetry:
    metrics:
      level: none # or the collector takes port 8888 for figures about itself
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp_grpc/jaeger]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [debug]
