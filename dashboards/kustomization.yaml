# The dashboard and the alerts as ConfigMaps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: umcp-dashboard
    files: [umcp.json]
    options:
      labels: { grafana_dashboard: "1" }
  - name: umcp-alerts
    files: [alerts.yaml]
