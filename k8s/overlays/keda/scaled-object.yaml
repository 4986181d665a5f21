apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: makeroom-worker
spec:
  scaleTargetRef:
    name: makeroom-worker
  minReplicaCount: 0
  maxReplicaCount: 20
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        # Your Prometheus, which must scrape the replicas.
        serverAddress: http://prometheus.monitoring:9090
        query: max(scheduler_pool_desired{scheduler_pool="default"})
        threshold: "1"
        # A missing series must not read as zero workers.
        ignoreNullValues: "false"
