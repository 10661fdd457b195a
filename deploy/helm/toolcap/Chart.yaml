apiVersion: v2
name: toolcap
description: An exact, fast rate limiter for AI agents' tools, as a shared service and a proxy
version: 0.2.0
appVersion: 0.2.0
# For the preStop sleep action.
kubeVersion: '>=1.30.0-0'
