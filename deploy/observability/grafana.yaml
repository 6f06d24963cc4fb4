# A Grafana that opens on umcp's dashboard.
apiVersion: v1
kind: ConfigMap
metadata:
  name: grafana
data:
  datasources.yaml: |
    apiVersion: 1
    datasources:
      - { name: Prometheus, type: prometheus, access: proxy, url: "http://prometheus:9090", isDefault: true, jsonData: { timeInterval: 5s } }
  dashboards.yaml: |
    apiVersion: 1
    providers:
      - { name: umcp, type: file, options: { path: /etc/dashboards } }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: grafana
spec:
  selector:
    matchLabels: { app: grafana }
  template:
    metadata:
      labels: { app: grafana }
    spec:
      automountServiceAccountToken: false
      containers:
        - name: grafana
          image: grafana/grafana:12.1.0
          env:
            - { name: GF_AUTH_ANONYMOUS_ENABLED, value: "true" }
            - { name: GF_AUTH_BASIC_ENABLED, value: "false" }
            - { name: GF_AUTH_DISABLE_LOGIN_FORM, value: "true" }
            - { name: GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH, value: /etc/dashboards/umcp.json }
          volumeMounts:
            - { name: datasources, mountPath: /etc/grafana/provisioning/datasources }
            - { name: providers, mountPath: /etc/grafana/provisioning/dashboards }
            - { name: dashboard, mountPath: /etc/dashboards }
            - { name: data, mountPath: /var/lib/grafana }
      volumes:
        - { name: datasources, configMap: { name: grafana, items: [{ key: datasources.yaml, path: datasources.yaml }] } }
        - { name: providers, configMap: { name: grafana, items: [{ key: dashboards.yaml, path: dashboards.yaml }] } }
        - { name: dashboard, configMap: { name: umcp-dashboard } }
        - { name: data, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: grafana
spec:
  selector: { app: grafana }
  ports: [{ port: 3000 }]
