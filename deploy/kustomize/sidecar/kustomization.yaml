# Adds the umcp sidecar to each Deployment that has the label umcp-sidecar=true. The sidecar reads
# umcp.yaml from the ConfigMap `umcp`, and finds the Secret `umcp`, if there is one, at /run/secrets/umcp.
# The pod's grace period becomes 65 s, of which the agent has 30. If yours needs more, patch it again in your overlay.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: patch.yaml
    target: { kind: Deployment, labelSelector: umcp-sidecar=true }
