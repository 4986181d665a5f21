apiVersion: apps/v1
kind: Deployment
metadata:
  name: makeroom-replica
spec:
  replicas: 3
  selector:
    matchLabels:
      app.kubernetes.io/name: makeroom-replica
  template:
    metadata:
      labels:
        app.kubernetes.io/name: makeroom-replica
    spec:
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: makeroom-replica
      containers:
        - name: makeroom
          args:
            - replica
            - --name=$(POD_NAME)
            - --config=/etc/makeroom/makeroom.toml
            - --http=0.0.0.0:9100
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1Gi }
          volumeMounts:
            - { name: config, mountPath: /etc/makeroom, readOnly: true }
      volumes:
        - name: config
          configMap:
            name: makeroom-config
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: makeroom-replica
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: makeroom-replica
