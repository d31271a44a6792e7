# No image is published. These are the names that `make image` gives; set your own.
image:
  repository: refit.test/refit
  tag: dev
  # sha256:…, which then decides instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets, for the operator. Agent pods use an upgrade's `imagePullSecrets`.
  pullSecrets: []

# What nodes run, if they know the image by another name.
agentImage: ""

# Any of upgrade, cluster-api, eks-anywhere, aso-pools, scale-set-pools and karpenter. Each brings its own role.
controllers: [upgrade]

replicas: 2

namespace:
  # Renders the namespace with the label that the agent needs. For `helm template` and Argo CD: `helm install` needs
  # the namespace before it can store a release there.
  create: false

crds:
  # `helm upgrade` renews them and `helm uninstall` keeps them. Of several releases, only one may install them.
  install: true

rbac:
  # Rules for the whole cluster, such as for further ASO kinds that you embed.
  extraRules: []

# The part of a fleet on which this release acts. It still reads all of it. Of several releases each needs a scope, and
# no two may overlap. To change one, upgrade with `replicas: 0` first.
scope:
  namespace: ""
  # A value of the label cluster.x-k8s.io/watch-filter. Beside pools it divides only the pools, so adding or removing them
  # changes the scope of the other controllers.
  filter: ""
  # A label selector.
  selector: ""

# Cluster API's hooks, with the controller cluster-api.
hooks:
  # Cluster API accepts one extension for a namespace. Of releases that share one, leave this on in only one.
  enabled: true
  # cert-manager, or self-made: Helm then makes one for ten years, and keeps it across upgrades.
  certificate: cert-manager
  # An issuer of your own, which must fill in ca.crt. By default the certificate signs itself.
  issuerRef: {}
  # Machines in a namespace that does not match are replaced. By default scope.namespace matches, or else all.
  namespaceSelector: {}

# The server that an upgrade's gates query.
prometheus:
  url: ""
  # A Secret whose key `token` is sent as a bearer token.
  tokenSecret: ""

azure:
  workloadIdentity:
    # Mounts a token that Entra can trust. It needs no webhook.
    enabled: false
    # For karpenter. Pools name their identities in their own objects.
    clientId: ""
    tenantId: ""
  # For aso-pools without local accounts: the client IDs whose AKS tokens each namespace may get, such as
  # {shop: [00000000-0000-0000-0000-000000000000]}. A credential with its own secret or certificate needs none.
  asoIdentities: {}
  # With scale-set-pools, on Kubernetes 1.30 or later: refuses the pools that CAPZ's webhooks would.
  admissionPolicy: true

karpenter:
  # Where Karpenter's Deployment is. Refit takes its settings from there.
  namespace: kube-system
  # beside, or own for a Karpenter that was built without its class and update controllers.
  mode: beside

metrics:
  # These two need the Prometheus operator's CRDs.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

log:
  # text or json
  format: text
  # off, error, warn, info, debug or trace; or several terms, such as refit_karpenter=debug,warn.
  level: ""

# Variables by name, such as ARM_CLOUD. Take secrets from `envFrom`.
env: {}
envFrom: []
# Further flags of `refit run`.
extraArgs: []
extraVolumes: []
extraVolumeMounts: []

resources:
  requests: {cpu: 20m, memory: 64Mi}

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {kubernetes.io/os: linux}
affinity: {}
# An operator that drains nodes also tolerates cordons, so that it can come back after draining the last that holds it.
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
