import { writeTempFile } from '../../support/temp-resources';
import { getDeployPath } from './files';

export const CHART_PATH = getDeployPath('helm/toolcap');

/** Returns the path of a values file that has `values` and the one required value. */
export const writeValuesFile = (values) =>
  writeTempFile(
    'values.json',
    JSON.stringify({ image: { repository: 'registry.example.com/toolcap' }, ...values }),
  );

export const buildProxyRules = (upstreamUrl) => `
proxy:
  identity: { header: x-user }
  routes:
    - { path: /v1, protocol: openai, upstream: '${upstreamUrl}/v1', api_key_env: OPENAI_API_KEY }
rules:
  - { name: calls, limit: 1, window: 1h }
`;

export const MONITORING_VALUES = {
  serviceMonitor: { enabled: true, labels: { release: 'prometheus' } },
  prometheusRule: { enabled: true, labels: { release: 'prometheus' } },
};

/** Changes every value from its default. */
export const ALL_VALUES = {
  ...MONITORING_VALUES,
  image: {
    repository: 'registry.example.com/toolcap',
    tag: `1@sha256:${'0'.repeat(64)}`,
    pullPolicy: 'Always',
  },
  imagePullSecrets: [{ name: 'registry' }],
  rules: buildProxyRules('http://127.0.0.1:3000'),
  checkRules: false,
  existingSecret: 'credentials',
  replicaCount: 3,
  workers: 2,
  extraArgs: ['--forward-auth-status=403'],
  extraEnv: [{ name: 'TOOLCAP_NAMESPACE', value: 'staging' }],
  extraVolumes: [{ name: 'logs', emptyDir: {} }],
  extraVolumeMounts: [{ name: 'logs', mountPath: '/var/log/toolcap' }],
  resources: { limits: { cpu: 4, memory: '1Gi' } },
  podAnnotations: { owner: 'platform: "tools"' },
  podLabels: { team: '1' },
  nodeSelector: { pool: 'tools' },
  tolerations: [{ key: 'dedicated', operator: 'Exists' }],
  affinity: {
    nodeAffinity: {
      requiredDuringSchedulingIgnoredDuringExecution: {
        nodeSelectorTerms: [{ matchExpressions: [{ key: 'zone', operator: 'Exists' }] }],
      },
    },
  },
  tls: { existingSecret: 'certificates', requireClientCertificate: true },
  proxy: {
    existingSecret: 'upstreams',
    service: { type: 'LoadBalancer', annotations: { internal: 'true' } },
  },
  redis: { enabled: true, image: 'redis:7', maxmemory: '1gb', storage: { size: '8Gi', className: 'ssd' } },
  podDisruptionBudget: { maxUnavailable: '25%' },
  networkPolicy: { apiFrom: [{ namespaceSelector: { matchLabels: { role: 'gateway' } } }], metricsFrom: [] },
};
