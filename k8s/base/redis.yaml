apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: makeroom-redis
spec:
  serviceName: makeroom-redis
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: makeroom-redis
  template:
    metadata:
      labels:
        app.kubernetes.io/name: makeroom-redis
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: redis
          image: redis:7.4
          # Only the password's hash is passed on, so it needs no quoting and is in no process's arguments.
          command:
            - /bin/sh
            - -ec
            - |
              : "${REDISCLI_AUTH:?the password in the Secret is empty}"
              hash=`printf %s "$REDISCLI_AUTH" | sha256sum | cut -c1-64`
              exec redis-server - <<END
              user default on #$hash ~* &* +@all
              bind * -::*
              port 6379
              dir /data
              appendonly yes
              maxmemory 1gb
              maxmemory-policy noeviction
              END
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef:
                  name: makeroom-redis
                  key: password
          ports:
            - { name: redis, containerPort: 6379 }
          livenessProbe:
            tcpSocket: { port: redis }
          readinessProbe:
            exec:
              command: [/bin/sh, -c, redis-cli -p 6379 ping | grep -q PONG]
            periodSeconds: 5
            timeoutSeconds: 5
          # Twice maxmemory, since rewriting the log forks.
          resources:
            requests: { cpu: 500m, memory: 2Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 8Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: makeroom-redis
spec:
  selector:
    app.kubernetes.io/name: makeroom-redis
  ports:
    - { name: redis, port: 6379, targetPort: redis }
---
# Whoever can write to Redis can run code on the workers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: makeroom-redis
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: makeroom-redis
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: redis
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/part-of: makeroom
        - namespaceSelector:
            matchLabels:
              makeroom/producers: "true"
