apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - collector.yaml

configMapGenerator:
  - name: makeroom-collector
    files: [collector-config.yaml]
  - name: makeroom-alerts
    files: [alerts.yaml]
    options:
      disableNameSuffixHash: true
  - name: makeroom-dashboard
    files: [makeroom.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      # Grafana's sidecar loads the ConfigMaps with this label.
      labels:
        grafana_dashboard: "1"
