# Prometheus, Grafana and Jaeger, for trying umcp out. They keep nothing across a restart and have no login.
# Apply this in umcp's namespace, and give the chart otlp.endpoint=http://jaeger:4318.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../dashboards, prometheus.yaml, grafana.yaml, jaeger.yaml]
patches:
  - path: restricted.yaml
    target: { kind: Deployment }
