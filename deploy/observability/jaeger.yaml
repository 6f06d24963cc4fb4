# A Jaeger that takes OTLP and keeps the traces in memory.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: jaeger
spec:
  selector:
    matchLabels: { app: jaeger }
  template:
    metadata:
      labels: { app: jaeger }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: jaeger
          image: jaegertracing/jaeger:2.10.0
          env:
            - { name: JAEGER_LISTEN_HOST, value: 0.0.0.0 }
---
apiVersion: v1
kind: Service
metadata:
  name: jaeger
spec:
  selector: { app: jaeger }
  ports:
    - { name: ui, port: 16686 }
    - { name: otlp-grpc, port: 4317 }
    - { name: otlp-http, port: 4318 }
