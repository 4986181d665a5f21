apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: makeroom

resources:
  - ../../base

components:
  - ../../monitoring

configMapGenerator:
  - name: makeroom-env
    behavior: merge
    literals:
      - OTEL_EXPORTER_OTLP_ENDPOINT=http://makeroom-collector:4318
