# One toolcap service shared by many gateways. It requires the Secret described in docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../rules, deployment.yaml, service.yaml, disruption-budget.yaml]
labels:
  - pairs: { app.kubernetes.io/name: toolcap }
    includeSelectors: true
images:
  - { name: toolcap, newName: registry.example.com/toolcap, newTag: 0.2.0 }
