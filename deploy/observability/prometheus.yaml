# A Prometheus that scrapes the umcp pods of its own namespace, and evaluates umcp's alerts.
apiVersion: v1
kind: ConfigMap
metadata:
  name: prometheus
data:
  prometheus.yml: |
    global: { scrape_interval: 5s, evaluation_interval: 5s }
    rule_files: [/etc/alerts/alerts.yaml]
    scrape_configs:
      - job_name: pods
        kubernetes_sd_configs:
          - { role: pod, namespaces: { own_namespace: true } }
        relabel_configs:
          - source_labels: [__meta_kubernetes_pod_annotation_prometheus_io_scrape, __meta_kubernetes_pod_phase]
            regex: true;(Pending|Running)
            action: keep
          - source_labels: [__meta_kubernetes_pod_container_port_name]
            regex: umcp-admin
            action: keep
          - { source_labels: [__meta_kubernetes_namespace], target_label: namespace }
          - { source_labels: [__meta_kubernetes_pod_name], target_label: pod }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: prometheus
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: prometheus
rules:
  - { apiGroups: [""], resources: [pods], verbs: [get, list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: prometheus
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: prometheus }
subjects:
  - { kind: ServiceAccount, name: prometheus }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: prometheus
spec:
  selector:
    matchLabels: { app: prometheus }
  template:
    metadata:
      labels: { app: prometheus }
    spec:
      serviceAccountName: prometheus
      containers:
        - name: prometheus
          image: prom/prometheus:v3.5.0
          command: [prometheus, --config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/data]
          readinessProbe:
            httpGet: { path: /-/ready, port: 9090 }
            periodSeconds: 2
            timeoutSeconds: 10
          volumeMounts:
            - { name: config, mountPath: /etc/prometheus }
            - { name: alerts, mountPath: /etc/alerts }
            - { name: data, mountPath: /data }
      volumes:
        - { name: config, configMap: { name: prometheus } }
        - { name: alerts, configMap: { name: umcp-alerts } }
        - { name: data, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: prometheus
spec:
  selector: { app: prometheus }
  ports: [{ port: 9090 }]
