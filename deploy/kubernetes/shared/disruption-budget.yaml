apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: toolcap
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: toolcap }
