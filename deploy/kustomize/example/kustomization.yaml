apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml]
components: [../sidecar]
configMapGenerator:
  - name: umcp
    files: [umcp.yaml]
    options:
      disableNameSuffixHash: true # umcp reloads its config, so a change needs no rollout
images:
  - { name: umcp, newName: umcp, newTag: 0.1.0 }
