# For the OpenTelemetry Collector. As shipped it only logs how much arrives; to keep the data,
# add your backend's exporter and name it in both pipelines in place of `debug`.
receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:POD_IP}:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 400
  batch: {}

exporters:
  debug: {}

extensions:
  health_check:
    endpoint: ${env:POD_IP}:13133

service:
  extensions: [health_check]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [debug]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [debug]
