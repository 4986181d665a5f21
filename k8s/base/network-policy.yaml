# Nothing else may connect to these pods. What they connect to is not limited, since jobs may need anything.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: makeroom
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/part-of: makeroom
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: http
      from:
        - namespaceSelector:
            matchLabels:
              makeroom/monitoring: "true"
---
# The members of a gang often talk to each other.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: makeroom-worker
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: makeroom-worker
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: makeroom-worker
