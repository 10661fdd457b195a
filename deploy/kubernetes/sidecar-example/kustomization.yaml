apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [gateway.yaml]
components: [../sidecar]
images:
  - { name: toolcap, newName: registry.example.com/toolcap, newTag: 0.2.0 }
