apiVersion: apps/v1
kind: Deployment
metadata:
  name: makeroom-autoscaler
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: makeroom-autoscaler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: makeroom-autoscaler
    spec:
      serviceAccountName: makeroom-autoscaler
      containers:
        - name: makeroom
          args:
            - autoscale
            - --name=$(POD_NAME)
            - --deployment=default=makeroom-worker
            - --http=0.0.0.0:9100
          resources:
            requests: { cpu: 50m, memory: 128Mi }
            limits: { memory: 512Mi }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: makeroom-autoscaler
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: makeroom-autoscaler
rules:
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [makeroom-worker]
    verbs: [get, patch]
  # For pod-deletion-cost. autoscaler-policy.yaml keeps it to that.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: makeroom-autoscaler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: makeroom-autoscaler
subjects:
  - kind: ServiceAccount
    name: makeroom-autoscaler
