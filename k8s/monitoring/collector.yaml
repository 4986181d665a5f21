apiVersion: apps/v1
kind: Deployment
metadata:
  name: makeroom-collector
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: makeroom-collector
  template:
    metadata:
      labels:
        app.kubernetes.io/name: makeroom-collector
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: collector
          image: otel/opentelemetry-collector:0.165.0
          args: [--config=/etc/collector/collector-config.yaml]
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
          ports:
            - { name: otlp, containerPort: 4318 }
            - { name: health, containerPort: 13133 }
          readinessProbe:
            httpGet: { port: health }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: config, mountPath: /etc/collector }
      volumes:
        - name: config
          configMap:
            name: makeroom-collector
---
apiVersion: v1
kind: Service
metadata:
  name: makeroom-collector
spec:
  selector:
    app.kubernetes.io/name: makeroom-collector
  ports:
    - { name: otlp, port: 4318, targetPort: otlp }
