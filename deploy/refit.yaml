# Written by `make generate` from charts/refit. docs/install.md says how to use it.
---
apiVersion: v1
kind: Namespace
metadata:
  name: "refit-system"
  labels:
    pod-security.kubernetes.io/enforce: privileged
  # Deleting it in the middle of an upgrade would leave a node cordoned, with no place for the agent.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: refit
  namespace: "refit-system"
  labels:
    app.kubernetes.io/name: refit
    app.kubernetes.io/instance: "refit"
    app.kubernetes.io/part-of: refit
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: refit
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: refit
  namespace: "refit-system"
  labels:
    app.kubernetes.io/name: refit
    app.kubernetes.io/instance: "refit"
    app.kubernetes.io/part-of: refit
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    refit.dev/schema-revision: "4"
  name: clusterupgrades.refit.dev
spec:
  group: refit.dev
  names:
    categories:
    - refit
    kind: ClusterUpgrade
    plural: clusterupgrades
    shortNames:
    - cup
    singular: clusterupgrade
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.version
      name: Version
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.upgraded
      name: Upgraded
      type: integer
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: 'Upgrades the nodes of this cluster in place: control planes
          first and one at a time, then workers. It gives root on every node, so Refit
          honours it only in its own namespace.'
        properties:
          spec:
            description: The version that the selected nodes should run, and the rules
              for getting there.
            properties:
              canary:
                description: Upgrade a few workers first, and watch them before any
                  other starts.
                nullable: true
                properties:
                  nodes:
                    default: 1
                    description: How many workers go first.
                    format: uint32
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  promotion:
                    default: auto
                    description: After the soak, `auto` goes on by itself and `manual`
                      waits for `refit resume`.
                    enum:
                    - auto
                    - manual
                    type: string
                  soak:
                    default: 600s
                    description: How long each must stay in service, passing its gates.
                    maxLength: 18
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m, longer
                        than zero and at most 720h
                      rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') && duration(self)
                        > duration('0s') && duration(self) <= duration('720h')
                type: object
              digests:
                description: |-
                  Digests that the binaries must have, each as `[VERSION/][ARCHITECTURE/]BINARY=SHA256`; without a version,
                  the target's. A mirror's own checksum proves only that a download is whole.
                items:
                  maxLength: 160
                  type: string
                  x-kubernetes-validations:
                  - message: must be [VERSION/][ARCHITECTURE/]BINARY=SHA256, for kubeadm,
                      kubelet or kubectl
                    rule: self.matches(r'^(v?(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})(-(alpha|beta|rc)\.(0|[1-9][0-9]{0,5})|(-[a-z][a-z0-9-]{0,31})?)/)?([a-z0-9]+/)?(kubeadm|kubelet|kubectl)=[0-9a-fA-F]{64}$')
                maxItems: 128
                type: array
              downloads:
                description: How nodes reach mirrors and package repositories.
                properties:
                  certificateAuthority:
                    description: PEM certificates that downloads trust, beside those
                      that the node trusts.
                    maxLength: 32768
                    type: string
                    x-kubernetes-validations:
                    - message: must be PEM certificates, and no key
                      rule: self.contains('-----BEGIN CERTIFICATE-----') && !self.contains('PRIVATE
                        KEY')
                  noProxy:
                    description: Hosts to reach without the proxy. A leading dot stands
                      for all hosts in a domain.
                    items:
                      maxLength: 253
                      type: string
                      x-kubernetes-validations:
                      - message: must be one host, or a domain after a dot
                        rule: self.matches(r'^\.?[A-Za-z0-9][A-Za-z0-9._-]*$')
                    maxItems: 32
                    type: array
                  proxy:
                    description: '`http://HOST:PORT` or `https://HOST:PORT`. Only
                      downloads use it.'
                    maxLength: 300
                    type: string
                    x-kubernetes-validations:
                    - message: must be http://HOST:PORT or https://HOST:PORT; a user
                        and password go into proxySecret
                      rule: self.matches(r'^https?://[A-Za-z0-9\[][A-Za-z0-9._:\[\]-]*/?$')
                  proxySecret:
                    description: A Secret in the agents' namespace, with the proxy's
                      `username` and `password`.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of an object in this namespace
                      rule: self.matches(r'^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$')
                type: object
              drain:
                default:
                  deleteEmptyDirData: false
                  force: false
                  mode: auto
                  timeout: 600s
                  volumeDetachTimeout: 300s
                description: When and how pods are evicted before a node's kubelet
                  is replaced.
                properties:
                  deleteEmptyDirData:
                    default: false
                    description: Evict pods that use emptyDir volumes, whose data
                      is then lost.
                    type: boolean
                  force:
                    default: false
                    description: Evict pods that no controller will start again.
                    type: boolean
                  mode:
                    default: auto
                    description: |-
                      `auto` drains for a new minor version, a new containerd or a reboot, and a node with devices such as
                      GPUs; `always` and `never` do as they say.
                    enum:
                    - auto
                    - always
                    - never
                    type: string
                  rules:
                    description: The first rule that covers a pod says what becomes
                      of it. A Machine's MachineDrainRules follow these.
                    items:
                      properties:
                        behavior:
                          default: Drain
                          description: Drain evicts them, Skip leaves them on the
                            node, and WaitCompleted waits for them to end.
                          enum:
                          - Drain
                          - Skip
                          - WaitCompleted
                          type: string
                        namespaceSelector:
                          description: The labels of their namespaces; by default,
                            all namespaces.
                          nullable: true
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector
                                requirements. The requirements are ANDed.
                              items:
                                description: A label selector requirement is a selector
                                  that contains values, a key, and an operator that
                                  relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector
                                      applies to.
                                    type: string
                                  operator:
                                    description: operator represents a key's relationship
                                      to a set of values. Valid operators are In,
                                      NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: values is an array of string values.
                                      If the operator is In or NotIn, the values array
                                      must be non-empty. If the operator is Exists
                                      or DoesNotExist, the values array must be empty.
                                      This array is replaced during a strategic merge
                                      patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: matchLabels is a map of {key,value} pairs.
                                A single {key,value} in the matchLabels map is equivalent
                                to an element of matchExpressions, whose key field
                                is "key", the operator is "In", and the values array
                                contains only "value". The requirements are ANDed.
                              type: object
                          type: object
                        order:
                          default: 0
                          description: Pods are evicted once those of every lower
                            order have gone. A pod that no rule covers has order 0.
                          format: int32
                          maximum: 2147483647
                          minimum: -2147483648
                          type: integer
                        selector:
                          description: The labels of the pods that it covers; by default,
                            all pods.
                          nullable: true
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector
                                requirements. The requirements are ANDed.
                              items:
                                description: A label selector requirement is a selector
                                  that contains values, a key, and an operator that
                                  relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector
                                      applies to.
                                    type: string
                                  operator:
                                    description: operator represents a key's relationship
                                      to a set of values. Valid operators are In,
                                      NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: values is an array of string values.
                                      If the operator is In or NotIn, the values array
                                      must be non-empty. If the operator is Exists
                                      or DoesNotExist, the values array must be empty.
                                      This array is replaced during a strategic merge
                                      patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: matchLabels is a map of {key,value} pairs.
                                A single {key,value} in the matchLabels map is equivalent
                                to an element of matchExpressions, whose key field
                                is "key", the operator is "In", and the values array
                                contains only "value". The requirements are ANDed.
                              type: object
                          type: object
                      type: object
                    type: array
                  skipPods:
                    description: Pods of any namespace with these labels stay on their
                      node.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: matchExpressions is a list of label selector
                          requirements. The requirements are ANDed.
                        items:
                          description: A label selector requirement is a selector
                            that contains values, a key, and an operator that relates
                            the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector
                                applies to.
                              type: string
                            operator:
                              description: operator represents a key's relationship
                                to a set of values. Valid operators are In, NotIn,
                                Exists and DoesNotExist.
                              type: string
                            values:
                              description: values is an array of string values. If
                                the operator is In or NotIn, the values array must
                                be non-empty. If the operator is Exists or DoesNotExist,
                                the values array must be empty. This array is replaced
                                during a strategic merge patch.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          nullable: true
                          type: string
                        description: matchLabels is a map of {key,value} pairs. A
                          single {key,value} in the matchLabels map is equivalent
                          to an element of matchExpressions, whose key field is "key",
                          the operator is "In", and the values array contains only
                          "value". The requirements are ANDed.
                        maxProperties: 256
                        type: object
                        x-kubernetes-validations:
                        - message: a label has no value; give it one, or "" for the
                            empty one
                          rule: self.all(key, type(self[key]) == string)
                        - message: the last label has no value or is gone; give it
                            one, or remove matchLabels to select everything
                          rule: size(self) > 0 || size(oldSelf) == 0
                    type: object
                  timeout:
                    default: 600s
                    description: How long a drain may take. A worker that is not empty
                      by then is uncordoned, unchanged.
                    maxLength: 18
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m, longer
                        than zero and at most 720h
                      rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') && duration(self)
                        > duration('0s') && duration(self) <= duration('720h')
                  volumeDetachTimeout:
                    default: 300s
                    description: How long a drained node waits for its volumes to
                      detach. After that it goes on, with a warning.
                    maxLength: 18
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m, longer
                        than zero and at most 720h
                      rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') && duration(self)
                        > duration('0s') && duration(self) <= duration('720h')
                type: object
              every:
                description: 'Makes it a standing order: a new run begins this long
                  after the last one began, once a window is open.'
                maxLength: 18
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 90s, 10m or 1h30m, longer than
                    zero and at most 720h
                  rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') && duration(self)
                    > duration('0s') && duration(self) <= duration('720h')
              failureBudget:
                default: 0
                description: |-
                  How many workers may fail, and be left Ready at their old version, before the rollout halts. A
                  canary, a control plane or a host that needs repair always halts it.
                format: uint32
                maximum: 1000000
                minimum: 0
                type: integer
              freezes:
                description: |-
                  Days on which no node starts, each as `FIRST[/LAST] [TIME-ZONE]`, such as `2027-12-20/2028-01-05`. The zone is
                  UTC by default.
                items:
                  maxLength: 100
                  type: string
                  x-kubernetes-validations:
                  - message: must be FIRST[/LAST] [TIME-ZONE], such as 2027-12-20/2028-01-05
                      Europe/Berlin
                    rule: self.matches(r'^[0-9]{4}-[0-9]{2}-[0-9]{2}(/[0-9]{4}-[0-9]{2}-[0-9]{2})?(
                      [A-Za-z0-9_+/-]+)?$')
                maxItems: 64
                type: array
              gates:
                default:
                  timeout: 300s
                description: What must be true after each node, and throughout a canary's
                  soak.
                properties:
                  queries:
                    description: |-
                      PromQL for the server at the operator's --prometheus-url, in which $node and $cluster stand for
                      those names. A query passes when it returns a sample, and none that is 0 or NaN.
                    items:
                      maxLength: 2048
                      minLength: 1
                      type: string
                    maxItems: 8
                    type: array
                  skip:
                    description: 'Built-in gates to leave out: daemonSets, resources
                      or workloads.'
                    items:
                      enum:
                      - daemonSets
                      - resources
                      - workloads
                      type: string
                    maxItems: 3
                    type: array
                  timeout:
                    default: 300s
                    description: How long a gate may go without passing. After that
                      it has failed, and a worker is restored.
                    maxLength: 18
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m, longer
                        than zero and at most 720h
                      rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') && duration(self)
                        > duration('0s') && duration(self) <= duration('720h')
                type: object
              groupBudgets:
                description: Further budgets, each for every group of workers that
                  share a value of one label.
                items:
                  properties:
                    label:
                      description: The key of a node label, such as example.com/rack.
                        Workers without it are in no group.
                      maxLength: 317
                      type: string
                      x-kubernetes-validations:
                      - message: must be the key of a label, without a value
                        rule: self.matches(r'^([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$')
                    maxUnavailable:
                      default: 1
                      description: How many workers of each group may be down at once,
                        as a number or a percentage of the group.
                      maximum: 1000000
                      minimum: 1
                      nullable: true
                      pattern: ^(100%|[1-9][0-9]?%|[1-9][0-9]{0,5})$
                      x-kubernetes-int-or-string: true
                  required:
                  - label
                  type: object
                maxItems: 8
                type: array
              hooks:
                default: {}
                description: Jobs of your own that run around each node's drain.
                properties:
                  beforeDrain:
                    description: Runs before anything on the node changes. If it fails,
                      the node is left as it is.
                    nullable: true
                    properties:
                      cronJob:
                        description: |-
                          A CronJob, usually suspended, in Refit's namespace of the node's cluster. Its Job runs once for each
                          node, with REFIT_NODE, REFIT_FROM_VERSION, REFIT_TO_VERSION and REFIT_HOOK set.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: must be the name of an object in this namespace
                          rule: self.matches(r'^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$')
                      onNode:
                        default: false
                        description: Run the Job's pods on the node itself.
                        type: boolean
                      timeout:
                        default: 600s
                        description: How long the Job may take.
                        maxLength: 18
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration such as 90s, 10m or 1h30m, longer
                            than zero and at most 720h
                          rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') &&
                            duration(self) > duration('0s') && duration(self) <= duration('720h')
                    required:
                    - cronJob
                    type: object
                  beforeUncordon:
                    description: Runs once the node is Ready again. If it fails, a
                      worker is restored.
                    nullable: true
                    properties:
                      cronJob:
                        description: |-
                          A CronJob, usually suspended, in Refit's namespace of the node's cluster. Its Job runs once for each
                          node, with REFIT_NODE, REFIT_FROM_VERSION, REFIT_TO_VERSION and REFIT_HOOK set.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: must be the name of an object in this namespace
                          rule: self.matches(r'^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$')
                      onNode:
                        default: false
                        description: Run the Job's pods on the node itself.
                        type: boolean
                      timeout:
                        default: 600s
                        description: How long the Job may take.
                        maxLength: 18
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration such as 90s, 10m or 1h30m, longer
                            than zero and at most 720h
                          rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') &&
                            duration(self) > duration('0s') && duration(self) <= duration('720h')
                    required:
                    - cronJob
                    type: object
                type: object
              ignorePreflightErrors:
                description: Preflight checks, Refit's or kubeadm's, that may fail
                  without stopping the upgrade; or `all`.
                items:
                  maxLength: 128
                  type: string
                  x-kubernetes-validations:
                  - message: must be one name; give each its own list item
                    rule: self.matches(r'^[A-Za-z0-9][A-Za-z0-9/._-]*$')
                maxItems: 64
                type: array
              imagePullSecrets:
                description: Secrets in the agents' namespace with which nodes pull
                  the agent's image and a source image.
                items:
                  maxLength: 253
                  type: string
                  x-kubernetes-validations:
                  - message: must be the name of an object in this namespace
                    rule: self.matches(r'^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$')
                maxItems: 8
                type: array
              kubeadm:
                default:
                  keepEdits: false
                  skipEtcd: false
                description: What is passed to `kubeadm upgrade`.
                properties:
                  keepEdits:
                    default: false
                    description: |-
                      Carry each host's hand edits to its manifests and its kubelet's configuration over, in this upgrade
                      and in later ones.
                    type: boolean
                  patches:
                    description: A folder on every node that holds kubeadm patches.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: must be an absolute path on the node
                      rule: self.matches(r'^/\P{Cc}*$')
                  skipEtcd:
                    default: false
                    description: Leave etcd as it is.
                    type: boolean
                  skipPhases:
                    description: Phases to skip, such as `addon/coredns`.
                    items:
                      maxLength: 128
                      type: string
                      x-kubernetes-validations:
                      - message: must be one name; give each its own list item
                        rule: self.matches(r'^[A-Za-z0-9][A-Za-z0-9/._-]*$')
                    maxItems: 64
                    type: array
                type: object
              longJobs:
                default:
                  timeout: 3600s
                description: Pods whose nodes go last, and are waited for.
                properties:
                  selector:
                    description: Pods of any namespace that count, besides those annotated
                      karpenter.sh/do-not-disrupt.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: matchExpressions is a list of label selector
                          requirements. The requirements are ANDed.
                        items:
                          description: A label selector requirement is a selector
                            that contains values, a key, and an operator that relates
                            the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector
                                applies to.
                              type: string
                            operator:
                              description: operator represents a key's relationship
                                to a set of values. Valid operators are In, NotIn,
                                Exists and DoesNotExist.
                              type: string
                            values:
                              description: values is an array of string values. If
                                the operator is In or NotIn, the values array must
                                be non-empty. If the operator is Exists or DoesNotExist,
                                the values array must be empty. This array is replaced
                                during a strategic merge patch.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          nullable: true
                          type: string
                        description: matchLabels is a map of {key,value} pairs. A
                          single {key,value} in the matchLabels map is equivalent
                          to an element of matchExpressions, whose key field is "key",
                          the operator is "In", and the values array contains only
                          "value". The requirements are ANDed.
                        maxProperties: 256
                        type: object
                        x-kubernetes-validations:
                        - message: a label has no value; give it one, or "" for the
                            empty one
                          rule: self.all(key, type(self[key]) == string)
                        - message: the last label has no value or is gone; give it
                            one, or remove matchLabels to select everything
                          rule: size(self) > 0 || size(oldSelf) == 0
                    type: object
                  timeout:
                    default: 3600s
                    description: How long each worker waits for them, cordoned. After
                      that they are evicted.
                    maxLength: 18
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m, longer
                        than zero and at most 720h
                      rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') && duration(self)
                        > duration('0s') && duration(self) <= duration('720h')
                type: object
              maintenance:
                description: What every selected node gets once in a run if it needs
                  it, with a new version or without.
                properties:
                  osUpdates:
                    description: 'The updates to install through apt or dnf: `security`
                      or `all`. They cannot be undone.'
                    enum:
                    - security
                    - all
                    - null
                    nullable: true
                    type: string
                  reboot:
                    description: |-
                      `if-required` reboots a host that has /var/run/reboot-required, or for which `needs-restarting -r` says so.
                      `always` reboots every host.
                    enum:
                    - if-required
                    - always
                    - null
                    nullable: true
                    type: string
                  renewCertificates:
                    description: Renew kubeadm's certificates and kubeconfigs that
                      expire within this many days.
                    format: uint32
                    maximum: 36500
                    minimum: 1
                    nullable: true
                    type: integer
                  syncConfig:
                    description: Give hosts what `kubelet-config` and `kubeadm-config`
                      say now.
                    type: boolean
                type: object
              maintenanceWindows:
                description: Nodes start only inside one of these; started ones finish.
                  With none, they start at any time.
                items:
                  description: A stretch of the day, by the clocks of one place.
                  properties:
                    days:
                      description: 'The days on which it opens: Mon, Tue, Wed, Thu,
                        Fri, Sat or Sun. Every day by default.'
                      items:
                        enum:
                        - Mon
                        - Tue
                        - Wed
                        - Thu
                        - Fri
                        - Sat
                        - Sun
                        type: string
                      maxItems: 7
                      type: array
                    end:
                      description: 'When it closes: on the next day, unless this is
                        later than start.'
                      maxLength: 5
                      type: string
                      x-kubernetes-validations:
                      - message: must be a time of day from 00:00 to 23:59
                        rule: self.matches(r'^([01]?[0-9]|2[0-3]):[0-5][0-9]$')
                    start:
                      description: When it opens, such as "22:00".
                      maxLength: 5
                      type: string
                      x-kubernetes-validations:
                      - message: must be a time of day from 00:00 to 23:59
                        rule: self.matches(r'^([01]?[0-9]|2[0-3]):[0-5][0-9]$')
                    timeZone:
                      default: UTC
                      description: A name from the IANA database, such as Europe/Berlin.
                      maxLength: 64
                      minLength: 1
                      type: string
                  required:
                  - end
                  - start
                  type: object
                maxItems: 32
                type: array
              maxUnavailable:
                default: 1
                description: |-
                  How many of the selected workers may be down at once, as a number or a percentage. Workers that are
                  already cordoned or not Ready count. A percentage rounds down, to at least one.
                nullable: true
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a number of nodes from 1, or a percentage from
                    1% to 100%
                  rule: 'type(self) == int ? self >= 1 && self <= 1000000 : self.matches(''^(100%|[1-9][0-9]?%|[1-9][0-9]{0,5})$'')'
              nodeSelector:
                default: {}
                description: The nodes to upgrade. All of them by default.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: A label selector requirement is a selector that
                        contains values, a key, and an operator that relates the key
                        and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: operator represents a key's relationship to
                            a set of values. Valid operators are In, NotIn, Exists
                            and DoesNotExist.
                          type: string
                        values:
                          description: values is an array of string values. If the
                            operator is In or NotIn, the values array must be non-empty.
                            If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      nullable: true
                      type: string
                    description: matchLabels is a map of {key,value} pairs. A single
                      {key,value} in the matchLabels map is equivalent to an element
                      of matchExpressions, whose key field is "key", the operator
                      is "In", and the values array contains only "value". The requirements
                      are ANDed.
                    maxProperties: 256
                    type: object
                    x-kubernetes-validations:
                    - message: a label has no value; give it one, or "" for the empty
                        one
                      rule: self.all(key, type(self[key]) == string)
                    - message: the last label has no value or is gone; give it one,
                        or remove matchLabels to select everything
                      rule: size(self) > 0 || size(oldSelf) == 0
                type: object
              oneZoneAtATime:
                default: false
                description: Workers that are down together all have the same topology.kubernetes.io/zone.
                type: boolean
              packages:
                default: auto
                description: |-
                  Whether a node whose kubelet belongs to an apt or dnf package is upgraded through its package
                  repositories: `always`, `never`, or `auto`, which does so unless `source` is set.
                enum:
                - auto
                - always
                - never
                type: string
              reboot:
                default: false
                description: Reboot each node after its kubelet is replaced, before
                  it is uncordoned.
                type: boolean
              runtime:
                description: containerd and the CNI plugins, which are replaced together
                  with the kubelet.
                properties:
                  cniPlugins:
                    description: The release of the CNI plugins to install.
                    nullable: true
                    properties:
                      digests:
                        description: Digests that the archive must have, each as `[ARCHITECTURE=]SHA256`.
                        items:
                          maxLength: 80
                          type: string
                          x-kubernetes-validations:
                          - message: must be [ARCHITECTURE=]SHA256
                            rule: self.matches(r'^([a-z0-9]+=)?[0-9a-fA-F]{64}$')
                        maxItems: 8
                        type: array
                      source:
                        description: An HTTPS mirror of the project's GitHub releases,
                          or `file:///FOLDER` on the node with the archive.
                        maxLength: 1024
                        type: string
                        x-kubernetes-validations:
                        - message: must be https://HOST/PATH (with no user, password
                            or query) or file:///FOLDER
                          rule: self.matches(r'^(https://[A-Za-z0-9\[][A-Za-z0-9._~:/%+\[\]-]*|file:///\P{Cc}*)$')
                      version:
                        description: Such as v2.1.4.
                        maxLength: 64
                        type: string
                        x-kubernetes-validations:
                        - message: must be a Kubernetes version with all three numbers,
                            such as v1.34.3
                          rule: self.matches(r'^\s*[vV]?(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})(-(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)(\.(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*))*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?\s*$')
                    required:
                    - version
                    type: object
                  containerd:
                    description: The release of containerd to install.
                    nullable: true
                    properties:
                      digests:
                        description: Digests that the archive must have, each as `[ARCHITECTURE=]SHA256`.
                        items:
                          maxLength: 80
                          type: string
                          x-kubernetes-validations:
                          - message: must be [ARCHITECTURE=]SHA256
                            rule: self.matches(r'^([a-z0-9]+=)?[0-9a-fA-F]{64}$')
                        maxItems: 8
                        type: array
                      source:
                        description: An HTTPS mirror of the project's GitHub releases,
                          or `file:///FOLDER` on the node with the archive.
                        maxLength: 1024
                        type: string
                        x-kubernetes-validations:
                        - message: must be https://HOST/PATH (with no user, password
                            or query) or file:///FOLDER
                          rule: self.matches(r'^(https://[A-Za-z0-9\[][A-Za-z0-9._~:/%+\[\]-]*|file:///\P{Cc}*)$')
                      version:
                        description: Such as v2.1.4.
                        maxLength: 64
                        type: string
                        x-kubernetes-validations:
                        - message: must be a Kubernetes version with all three numbers,
                            such as v1.34.3
                          rule: self.matches(r'^\s*[vV]?(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})(-(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)(\.(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*))*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?\s*$')
                    required:
                    - version
                    type: object
                  keep:
                    default: false
                    description: Take neither from a source image that holds them.
                    type: boolean
                type: object
              skipBlockedNodes:
                default: false
                description: Start although some workers have certain blockers. They
                  are left as they are, and named.
                type: boolean
              source:
                default: https://dl.k8s.io/release
                description: |-
                  Where nodes get kubeadm, kubelet and kubectl: an HTTPS mirror of the official release site,
                  `file:///FOLDER` on the node, or `image:REFERENCE` in EKS Anywhere's layout.
                maxLength: 1024
                type: string
                x-kubernetes-validations:
                - message: must be https://HOST/PATH (with no user, password or query),
                    file:///FOLDER or image:REFERENCE
                  rule: self.matches(r'^(https://[A-Za-z0-9\[][A-Za-z0-9._~:/%+\[\]-]*|file:///\P{Cc}*|image:[A-Za-z0-9][A-Za-z0-9._:/@\[\]-]*)$')
              timeouts:
                default:
                  kubelet: 120s
                  step: 1200s
                description: How long the work on a host may take.
                properties:
                  kubelet:
                    default: 120s
                    description: How long a new kubelet has to become healthy before
                      a worker restores the old one.
                    maxLength: 18
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m, longer
                        than zero and at most 720h
                      rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') && duration(self)
                        > duration('0s') && duration(self) <= duration('720h')
                  step:
                    default: 1200s
                    description: |-
                      How long Refit waits to hear from a host in any one step before it halts the upgrade. It waits
                      longer where `kubelet`, or kubeadm on a control plane, allows the host more.
                    maxLength: 18
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m, longer
                        than zero and at most 720h
                      rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') && duration(self)
                        > duration('0s') && duration(self) <= duration('720h')
                type: object
              version:
                description: |-
                  The Kubernetes version to reach, such as v1.34.3. It may be several minor versions ahead, but never older.
                  With `patch`, each run takes the newest release of the running minor version. With none, nodes are only
                  maintained.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: must be a Kubernetes version with all three numbers, such
                    as v1.34.3, or patch
                  rule: self.matches(r'^patch$|^\s*[vV]?(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})(-(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)(\.(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*))*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?\s*$')
              via:
                description: |-
                  The releases to pass through, at most one of each minor version. For any other minor version on the
                  way, a node asks the source for its newest release.
                items:
                  maxLength: 64
                  type: string
                  x-kubernetes-validations:
                  - message: must be a Kubernetes version with all three numbers,
                      such as v1.34.3
                    rule: self.matches(r'^\s*[vV]?(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})(-(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)(\.(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*))*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?\s*$')
                maxItems: 20
                type: array
            type: object
          status:
            description: How far the upgrade has come. Each node's details are in
              its NodeUpdate.
            nullable: true
            properties:
              awaitsPromotion:
                default: false
                description: True while healthy canaries wait for `refit resume`.
                type: boolean
              conditions:
                description: '`Ready`, and `Reconciling` or `Stalled` while true.'
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition
                        transitioned from one status to another. This should be when
                        the underlying condition changed.  If that is not known, then
                        using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating
                        details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation
                        that the condition was set based upon. For instance, if .metadata.generation
                        is currently 12, but the .status.conditions[x].observedGeneration
                        is 9, the condition is out of date with respect to the current
                        state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating
                        the reason for the condition's last transition. Producers
                        of specific condition types may define expected values and
                        meanings for this field, and whether the values are considered
                        a guaranteed API. The value should be a CamelCase string.
                        This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              idle:
                default: false
                description: True while Refit has nothing to do on any host, and nothing
                  to clear away.
                type: boolean
              inProgress:
                description: The nodes that hold a slot in the budget. It may lag
                  the Admission and the NodeUpdates by a few seconds.
                items:
                  type: string
                type: array
              lastHandledRetry:
                description: The value of the `refit.dev/retry` annotation that was
                  last acted on.
                nullable: true
                type: string
              nodes:
                default: 0
                description: How many nodes the selector matches.
                format: uint32
                minimum: 0
                type: integer
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              phase:
                default: Waiting
                description: |-
                  Waiting, Upgrading, Soaking, Paused, Blocked, Halted, Refused, Aborting, Aborted, RollingBack,
                  RolledBack or Succeeded.
                enum:
                - Waiting
                - Upgrading
                - Soaking
                - Paused
                - Blocked
                - Halted
                - Refused
                - Aborting
                - Aborted
                - RollingBack
                - RolledBack
                - Succeeded
                type: string
              problems:
                description: The first 20 nodes that failed or cannot go on, each
                  with the reason.
                items:
                  properties:
                    message:
                      description: What is wrong, and what to do.
                      type: string
                    node:
                      description: The node's name; empty for what concerns the whole
                        cluster.
                      type: string
                  required:
                  - message
                  - node
                  type: object
                type: array
              run:
                description: The last run that began.
                nullable: true
                properties:
                  canaryVersion:
                    description: |-
                      The version of the canaries that await promotion, if it is one on the way. `refit.dev/promoted` then
                      takes ID/VERSION.
                    nullable: true
                    type: string
                  earlierPromotion:
                    description: The annotation `refit.dev/promoted` that was given
                      for the run before, and so does not count.
                    nullable: true
                    type: string
                  expired:
                    description: True once spec.every has passed or its maintenance
                      is retried, so that the next run begins.
                    type: boolean
                  goals:
                    description: What it maintains, spelled like the flags of `refit
                      maintain`.
                    items:
                      type: string
                    type: array
                  id:
                    default: ""
                    description: What its NodeUpdates have as spec.run, and what `refit.dev/promoted`
                      takes.
                    type: string
                  nodeSelector:
                    default: {}
                    description: The selector that it began with.
                    properties:
                      matchExpressions:
                        description: matchExpressions is a list of label selector
                          requirements. The requirements are ANDed.
                        items:
                          description: A label selector requirement is a selector
                            that contains values, a key, and an operator that relates
                            the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector
                                applies to.
                              type: string
                            operator:
                              description: operator represents a key's relationship
                                to a set of values. Valid operators are In, NotIn,
                                Exists and DoesNotExist.
                              type: string
                            values:
                              description: values is an array of string values. If
                                the operator is In or NotIn, the values array must
                                be non-empty. If the operator is Exists or DoesNotExist,
                                the values array must be empty. This array is replaced
                                during a strategic merge patch.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: matchLabels is a map of {key,value} pairs. A
                          single {key,value} in the matchLabels map is equivalent
                          to an element of matchExpressions, whose key field is "key",
                          the operator is "In", and the values array contains only
                          "value". The requirements are ANDed.
                        type: object
                    type: object
                  number:
                    default: 0
                    description: How many runs this ClusterUpgrade has begun.
                    format: uint32
                    minimum: 0
                    type: integer
                  request:
                    description: The annotation `refit.dev/run` that it began with.
                    nullable: true
                    type: string
                  succeeded:
                    default: false
                    description: |-
                      True once it has succeeded. From then on a command's drain.force and drain.deleteEmptyDirData do
                      not reach nodes that join.
                    type: boolean
                  unanswered:
                    description: Why the source has not named the rest. It is asked
                      again after a retry or an edit.
                    nullable: true
                    properties:
                      message:
                        default: ""
                        description: What went wrong.
                        type: string
                      question:
                        default: ""
                        description: Identifies what was asked, and of which node.
                        type: string
                    type: object
                  via:
                    description: The releases on its way that spec.via does not name,
                      as the source or the cluster gave them.
                    items:
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - message: must be a Kubernetes version with all three numbers,
                          such as v1.34.3
                        rule: self.matches(r'^\s*[vV]?(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})(-(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)(\.(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*))*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?\s*$')
                    maxItems: 20
                    type: array
                type: object
              startedAt:
                description: When it began.
                format: date-time
                nullable: true
                type: string
              startedVersion:
                description: The version that Refit last began to roll out.
                nullable: true
                type: string
              upgraded:
                default: 0
                description: How many of them need no more work.
                format: uint32
                minimum: 0
                type: integer
            type: object
        required:
        - spec
        title: ClusterUpgrade
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    refit.dev/schema-revision: "4"
  name: nodeupdates.refit.dev
spec:
  group: refit.dev
  names:
    categories:
    - refit
    kind: NodeUpdate
    plural: nodeupdates
    shortNames:
    - nup
    singular: nodeupdate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      priority: 1
      type: string
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      priority: 1
      type: string
    - jsonPath: .status.fromVersion
      name: From
      type: string
    - jsonPath: .spec.version
      name: To
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One node's way to one version, step by step. Refit creates these;
          delete a failed one to try again.
        properties:
          spec:
            description: |-
              One node and the version that it should reach. Only `hold`, `soak`, `longJobs`, `rollback` and
              `rollbackDrain` can change.
            properties:
              clusterRef:
                description: |-
                  The Cluster API cluster that the Node is in. Without it, the Node is in this cluster, and the
                  NodeUpdate counts only in Refit's own namespace.
                nullable: true
                properties:
                  machine:
                    description: The Node's Machine.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of an object in this namespace
                      rule: self.matches(r'^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$')
                  name:
                    description: A Cluster in this namespace, which Refit reaches
                      through the Secret NAME-kubeconfig.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of an object in this namespace
                      rule: self.matches(r'^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$')
                required:
                - name
                type: object
              controlPlane:
                description: What changes on a control plane besides Kubernetes itself.
                nullable: true
                properties:
                  etcdImageTag:
                    description: The image tag of the local etcd, which Refit enters
                      in the ConfigMap kubeadm-config.
                    maxLength: 128
                    type: string
                    x-kubernetes-validations:
                    - message: must be an image tag
                      rule: self.matches(r'^[A-Za-z0-9_][A-Za-z0-9_.-]*$')
                  kubeVipManifest:
                    description: The new content of the host's /etc/kubernetes/manifests/kube-vip.yaml.
                    maxLength: 32768
                    nullable: true
                    type: string
                type: object
              hold:
                default: false
                description: |-
                  While true, the node is checked and its binaries are staged, but it is not disturbed. A slot in the
                  Admission ends that.
                type: boolean
              longJobs:
                description: The pods that a cordoned worker waits for, and for how
                  long, if not as by default.
                nullable: true
                properties:
                  selector:
                    description: Pods of any namespace that count, besides those annotated
                      karpenter.sh/do-not-disrupt.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: matchExpressions is a list of label selector
                          requirements. The requirements are ANDed.
                        items:
                          description: A label selector requirement is a selector
                            that contains values, a key, and an operator that relates
                            the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector
                                applies to.
                              type: string
                            operator:
                              description: operator represents a key's relationship
                                to a set of values. Valid operators are In, NotIn,
                                Exists and DoesNotExist.
                              type: string
                            values:
                              description: values is an array of string values. If
                                the operator is In or NotIn, the values array must
                                be non-empty. If the operator is Exists or DoesNotExist,
                                the values array must be empty. This array is replaced
                                during a strategic merge patch.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: matchLabels is a map of {key,value} pairs. A
                          single {key,value} in the matchLabels map is equivalent
                          to an element of matchExpressions, whose key field is "key",
                          the operator is "In", and the values array contains only
                          "value". The requirements are ANDed.
                        type: object
                    type: object
                  timeout:
                    default: 3600s
                    description: How long each worker waits for them, cordoned. After
                      that they are evicted.
                    maxLength: 18
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m, longer
                        than zero and at most 720h
                      rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') && duration(self)
                        > duration('0s') && duration(self) <= duration('720h')
                type: object
              nodeName:
                description: The name of the Node.
                maxLength: 253
                minLength: 1
                type: string
              nodeUID:
                description: The UID of the Node, so that another machine of the same
                  name is never touched.
                maxLength: 64
                minLength: 1
                type: string
              procedure:
                default:
                  drain:
                    deleteEmptyDirData: false
                    force: false
                    mode: auto
                    timeout: 600s
                    volumeDetachTimeout: 300s
                  gates:
                    timeout: 300s
                  hooks: {}
                  kubeadm:
                    keepEdits: false
                    skipEtcd: false
                  packages: auto
                  reboot: false
                  source: https://dl.k8s.io/release
                  timeouts:
                    kubelet: 120s
                    step: 1200s
                description: How the node is upgraded.
                properties:
                  digests:
                    description: |-
                      Digests that the binaries must have, each as `[VERSION/][ARCHITECTURE/]BINARY=SHA256`; without a version,
                      the target's. A mirror's own checksum proves only that a download is whole.
                    items:
                      maxLength: 160
                      type: string
                      x-kubernetes-validations:
                      - message: must be [VERSION/][ARCHITECTURE/]BINARY=SHA256, for
                          kubeadm, kubelet or kubectl
                        rule: self.matches(r'^(v?(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})(-(alpha|beta|rc)\.(0|[1-9][0-9]{0,5})|(-[a-z][a-z0-9-]{0,31})?)/)?([a-z0-9]+/)?(kubeadm|kubelet|kubectl)=[0-9a-fA-F]{64}$')
                    maxItems: 128
                    type: array
                  downloads:
                    description: How nodes reach mirrors and package repositories.
                    properties:
                      certificateAuthority:
                        description: PEM certificates that downloads trust, beside
                          those that the node trusts.
                        maxLength: 32768
                        type: string
                        x-kubernetes-validations:
                        - message: must be PEM certificates, and no key
                          rule: self.contains('-----BEGIN CERTIFICATE-----') && !self.contains('PRIVATE
                            KEY')
                      noProxy:
                        description: Hosts to reach without the proxy. A leading dot
                          stands for all hosts in a domain.
                        items:
                          maxLength: 253
                          type: string
                          x-kubernetes-validations:
                          - message: must be one host, or a domain after a dot
                            rule: self.matches(r'^\.?[A-Za-z0-9][A-Za-z0-9._-]*$')
                        maxItems: 32
                        type: array
                      proxy:
                        description: '`http://HOST:PORT` or `https://HOST:PORT`. Only
                          downloads use it.'
                        maxLength: 300
                        type: string
                        x-kubernetes-validations:
                        - message: must be http://HOST:PORT or https://HOST:PORT;
                            a user and password go into proxySecret
                          rule: self.matches(r'^https?://[A-Za-z0-9\[][A-Za-z0-9._:\[\]-]*/?$')
                      proxySecret:
                        description: A Secret in the agents' namespace, with the proxy's
                          `username` and `password`.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: must be the name of an object in this namespace
                          rule: self.matches(r'^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$')
                    type: object
                  drain:
                    default:
                      deleteEmptyDirData: false
                      force: false
                      mode: auto
                      timeout: 600s
                      volumeDetachTimeout: 300s
                    description: When and how pods are evicted before a node's kubelet
                      is replaced.
                    properties:
                      deleteEmptyDirData:
                        default: false
                        description: Evict pods that use emptyDir volumes, whose data
                          is then lost.
                        type: boolean
                      force:
                        default: false
                        description: Evict pods that no controller will start again.
                        type: boolean
                      mode:
                        default: auto
                        description: |-
                          `auto` drains for a new minor version, a new containerd or a reboot, and a node with devices such as
                          GPUs; `always` and `never` do as they say.
                        enum:
                        - auto
                        - always
                        - never
                        type: string
                      rules:
                        description: The first rule that covers a pod says what becomes
                          of it. A Machine's MachineDrainRules follow these.
                        items:
                          properties:
                            behavior:
                              default: Drain
                              description: Drain evicts them, Skip leaves them on
                                the node, and WaitCompleted waits for them to end.
                              enum:
                              - Drain
                              - Skip
                              - WaitCompleted
                              type: string
                            namespaceSelector:
                              description: The labels of their namespaces; by default,
                                all namespaces.
                              nullable: true
                              properties:
                                matchExpressions:
                                  description: matchExpressions is a list of label
                                    selector requirements. The requirements are ANDed.
                                  items:
                                    description: A label selector requirement is a
                                      selector that contains values, a key, and an
                                      operator that relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the
                                          selector applies to.
                                        type: string
                                      operator:
                                        description: operator represents a key's relationship
                                          to a set of values. Valid operators are
                                          In, NotIn, Exists and DoesNotExist.
                                        type: string
                                      values:
                                        description: values is an array of string
                                          values. If the operator is In or NotIn,
                                          the values array must be non-empty. If the
                                          operator is Exists or DoesNotExist, the
                                          values array must be empty. This array is
                                          replaced during a strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: matchLabels is a map of {key,value}
                                    pairs. A single {key,value} in the matchLabels
                                    map is equivalent to an element of matchExpressions,
                                    whose key field is "key", the operator is "In",
                                    and the values array contains only "value". The
                                    requirements are ANDed.
                                  type: object
                              type: object
                            order:
                              default: 0
                              description: Pods are evicted once those of every lower
                                order have gone. A pod that no rule covers has order
                                0.
                              format: int32
                              maximum: 2147483647
                              minimum: -2147483648
                              type: integer
                            selector:
                              description: The labels of the pods that it covers;
                                by default, all pods.
                              nullable: true
                              properties:
                                matchExpressions:
                                  description: matchExpressions is a list of label
                                    selector requirements. The requirements are ANDed.
                                  items:
                                    description: A label selector requirement is a
                                      selector that contains values, a key, and an
                                      operator that relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the
                                          selector applies to.
                                        type: string
                                      operator:
                                        description: operator represents a key's relationship
                                          to a set of values. Valid operators are
                                          In, NotIn, Exists and DoesNotExist.
                                        type: string
                                      values:
                                        description: values is an array of string
                                          values. If the operator is In or NotIn,
                                          the values array must be non-empty. If the
                                          operator is Exists or DoesNotExist, the
                                          values array must be empty. This array is
                                          replaced during a strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: matchLabels is a map of {key,value}
                                    pairs. A single {key,value} in the matchLabels
                                    map is equivalent to an element of matchExpressions,
                                    whose key field is "key", the operator is "In",
                                    and the values array contains only "value". The
                                    requirements are ANDed.
                                  type: object
                              type: object
                          type: object
                        type: array
                      skipPods:
                        description: Pods of any namespace with these labels stay
                          on their node.
                        nullable: true
                        properties:
                          matchExpressions:
                            description: matchExpressions is a list of label selector
                              requirements. The requirements are ANDed.
                            items:
                              description: A label selector requirement is a selector
                                that contains values, a key, and an operator that
                                relates the key and values.
                              properties:
                                key:
                                  description: key is the label key that the selector
                                    applies to.
                                  type: string
                                operator:
                                  description: operator represents a key's relationship
                                    to a set of values. Valid operators are In, NotIn,
                                    Exists and DoesNotExist.
                                  type: string
                                values:
                                  description: values is an array of string values.
                                    If the operator is In or NotIn, the values array
                                    must be non-empty. If the operator is Exists or
                                    DoesNotExist, the values array must be empty.
                                    This array is replaced during a strategic merge
                                    patch.
                                  items:
                                    type: string
                                  type: array
                              required:
                              - key
                              - operator
                              type: object
                            type: array
                          matchLabels:
                            additionalProperties:
                              type: string
                            description: matchLabels is a map of {key,value} pairs.
                              A single {key,value} in the matchLabels map is equivalent
                              to an element of matchExpressions, whose key field is
                              "key", the operator is "In", and the values array contains
                              only "value". The requirements are ANDed.
                            type: object
                        type: object
                      timeout:
                        default: 600s
                        description: How long a drain may take. A worker that is not
                          empty by then is uncordoned, unchanged.
                        maxLength: 18
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration such as 90s, 10m or 1h30m, longer
                            than zero and at most 720h
                          rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') &&
                            duration(self) > duration('0s') && duration(self) <= duration('720h')
                      volumeDetachTimeout:
                        default: 300s
                        description: How long a drained node waits for its volumes
                          to detach. After that it goes on, with a warning.
                        maxLength: 18
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration such as 90s, 10m or 1h30m, longer
                            than zero and at most 720h
                          rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') &&
                            duration(self) > duration('0s') && duration(self) <= duration('720h')
                    type: object
                  gates:
                    default:
                      timeout: 300s
                    description: What must be true after each node, and throughout
                      a canary's soak.
                    properties:
                      queries:
                        description: |-
                          PromQL for the server at the operator's --prometheus-url, in which $node and $cluster stand for
                          those names. A query passes when it returns a sample, and none that is 0 or NaN.
                        items:
                          maxLength: 2048
                          minLength: 1
                          type: string
                        maxItems: 8
                        type: array
                      skip:
                        description: 'Built-in gates to leave out: daemonSets, resources
                          or workloads.'
                        items:
                          enum:
                          - daemonSets
                          - resources
                          - workloads
                          type: string
                        maxItems: 3
                        type: array
                      timeout:
                        default: 300s
                        description: How long a gate may go without passing. After
                          that it has failed, and a worker is restored.
                        maxLength: 18
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration such as 90s, 10m or 1h30m, longer
                            than zero and at most 720h
                          rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') &&
                            duration(self) > duration('0s') && duration(self) <= duration('720h')
                    type: object
                  hooks:
                    default: {}
                    description: Jobs of your own that run around each node's drain.
                    properties:
                      beforeDrain:
                        description: Runs before anything on the node changes. If
                          it fails, the node is left as it is.
                        nullable: true
                        properties:
                          cronJob:
                            description: |-
                              A CronJob, usually suspended, in Refit's namespace of the node's cluster. Its Job runs once for each
                              node, with REFIT_NODE, REFIT_FROM_VERSION, REFIT_TO_VERSION and REFIT_HOOK set.
                            maxLength: 253
                            type: string
                            x-kubernetes-validations:
                            - message: must be the name of an object in this namespace
                              rule: self.matches(r'^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$')
                          onNode:
                            default: false
                            description: Run the Job's pods on the node itself.
                            type: boolean
                          timeout:
                            default: 600s
                            description: How long the Job may take.
                            maxLength: 18
                            type: string
                            x-kubernetes-validations:
                            - message: must be a duration such as 90s, 10m or 1h30m,
                                longer than zero and at most 720h
                              rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$')
                                && duration(self) > duration('0s') && duration(self)
                                <= duration('720h')
                        required:
                        - cronJob
                        type: object
                      beforeUncordon:
                        description: Runs once the node is Ready again. If it fails,
                          a worker is restored.
                        nullable: true
                        properties:
                          cronJob:
                            description: |-
                              A CronJob, usually suspended, in Refit's namespace of the node's cluster. Its Job runs once for each
                              node, with REFIT_NODE, REFIT_FROM_VERSION, REFIT_TO_VERSION and REFIT_HOOK set.
                            maxLength: 253
                            type: string
                            x-kubernetes-validations:
                            - message: must be the name of an object in this namespace
                              rule: self.matches(r'^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$')
                          onNode:
                            default: false
                            description: Run the Job's pods on the node itself.
                            type: boolean
                          timeout:
                            default: 600s
                            description: How long the Job may take.
                            maxLength: 18
                            type: string
                            x-kubernetes-validations:
                            - message: must be a duration such as 90s, 10m or 1h30m,
                                longer than zero and at most 720h
                              rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$')
                                && duration(self) > duration('0s') && duration(self)
                                <= duration('720h')
                        required:
                        - cronJob
                        type: object
                    type: object
                  ignorePreflightErrors:
                    description: Preflight checks, Refit's or kubeadm's, that may
                      fail without stopping the upgrade; or `all`.
                    items:
                      maxLength: 128
                      type: string
                      x-kubernetes-validations:
                      - message: must be one name; give each its own list item
                        rule: self.matches(r'^[A-Za-z0-9][A-Za-z0-9/._-]*$')
                    maxItems: 64
                    type: array
                  imagePullSecrets:
                    description: Secrets in the agents' namespace with which nodes
                      pull the agent's image and a source image.
                    items:
                      maxLength: 253
                      type: string
                      x-kubernetes-validations:
                      - message: must be the name of an object in this namespace
                        rule: self.matches(r'^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$')
                    maxItems: 8
                    type: array
                  kubeadm:
                    default:
                      keepEdits: false
                      skipEtcd: false
                    description: What is passed to `kubeadm upgrade`.
                    properties:
                      keepEdits:
                        default: false
                        description: |-
                          Carry each host's hand edits to its manifests and its kubelet's configuration over, in this upgrade
                          and in later ones.
                        type: boolean
                      patches:
                        description: A folder on every node that holds kubeadm patches.
                        maxLength: 1024
                        type: string
                        x-kubernetes-validations:
                        - message: must be an absolute path on the node
                          rule: self.matches(r'^/\P{Cc}*$')
                      skipEtcd:
                        default: false
                        description: Leave etcd as it is.
                        type: boolean
                      skipPhases:
                        description: Phases to skip, such as `addon/coredns`.
                        items:
                          maxLength: 128
                          type: string
                          x-kubernetes-validations:
                          - message: must be one name; give each its own list item
                            rule: self.matches(r'^[A-Za-z0-9][A-Za-z0-9/._-]*$')
                        maxItems: 64
                        type: array
                    type: object
                  maintenance:
                    description: What every selected node gets once in a run if it
                      needs it, with a new version or without.
                    properties:
                      osUpdates:
                        description: 'The updates to install through apt or dnf: `security`
                          or `all`. They cannot be undone.'
                        enum:
                        - security
                        - all
                        - null
                        nullable: true
                        type: string
                      reboot:
                        description: |-
                          `if-required` reboots a host that has /var/run/reboot-required, or for which `needs-restarting -r` says so.
                          `always` reboots every host.
                        enum:
                        - if-required
                        - always
                        - null
                        nullable: true
                        type: string
                      renewCertificates:
                        description: Renew kubeadm's certificates and kubeconfigs
                          that expire within this many days.
                        format: uint32
                        maximum: 36500
                        minimum: 1
                        nullable: true
                        type: integer
                      syncConfig:
                        description: Give hosts what `kubelet-config` and `kubeadm-config`
                          say now.
                        type: boolean
                    type: object
                  packages:
                    default: auto
                    description: |-
                      Whether a node whose kubelet belongs to an apt or dnf package is upgraded through its package
                      repositories: `always`, `never`, or `auto`, which does so unless `source` is set.
                    enum:
                    - auto
                    - always
                    - never
                    type: string
                  reboot:
                    default: false
                    description: Reboot each node after its kubelet is replaced, before
                      it is uncordoned.
                    type: boolean
                  runtime:
                    description: containerd and the CNI plugins, which are replaced
                      together with the kubelet.
                    properties:
                      cniPlugins:
                        description: The release of the CNI plugins to install.
                        nullable: true
                        properties:
                          digests:
                            description: Digests that the archive must have, each
                              as `[ARCHITECTURE=]SHA256`.
                            items:
                              maxLength: 80
                              type: string
                              x-kubernetes-validations:
                              - message: must be [ARCHITECTURE=]SHA256
                                rule: self.matches(r'^([a-z0-9]+=)?[0-9a-fA-F]{64}$')
                            maxItems: 8
                            type: array
                          source:
                            description: An HTTPS mirror of the project's GitHub releases,
                              or `file:///FOLDER` on the node with the archive.
                            maxLength: 1024
                            type: string
                            x-kubernetes-validations:
                            - message: must be https://HOST/PATH (with no user, password
                                or query) or file:///FOLDER
                              rule: self.matches(r'^(https://[A-Za-z0-9\[][A-Za-z0-9._~:/%+\[\]-]*|file:///\P{Cc}*)$')
                          version:
                            description: Such as v2.1.4.
                            maxLength: 64
                            type: string
                            x-kubernetes-validations:
                            - message: must be a Kubernetes version with all three
                                numbers, such as v1.34.3
                              rule: self.matches(r'^\s*[vV]?(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})(-(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)(\.(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*))*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?\s*$')
                        required:
                        - version
                        type: object
                      containerd:
                        description: The release of containerd to install.
                        nullable: true
                        properties:
                          digests:
                            description: Digests that the archive must have, each
                              as `[ARCHITECTURE=]SHA256`.
                            items:
                              maxLength: 80
                              type: string
                              x-kubernetes-validations:
                              - message: must be [ARCHITECTURE=]SHA256
                                rule: self.matches(r'^([a-z0-9]+=)?[0-9a-fA-F]{64}$')
                            maxItems: 8
                            type: array
                          source:
                            description: An HTTPS mirror of the project's GitHub releases,
                              or `file:///FOLDER` on the node with the archive.
                            maxLength: 1024
                            type: string
                            x-kubernetes-validations:
                            - message: must be https://HOST/PATH (with no user, password
                                or query) or file:///FOLDER
                              rule: self.matches(r'^(https://[A-Za-z0-9\[][A-Za-z0-9._~:/%+\[\]-]*|file:///\P{Cc}*)$')
                          version:
                            description: Such as v2.1.4.
                            maxLength: 64
                            type: string
                            x-kubernetes-validations:
                            - message: must be a Kubernetes version with all three
                                numbers, such as v1.34.3
                              rule: self.matches(r'^\s*[vV]?(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})(-(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)(\.(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*))*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?\s*$')
                        required:
                        - version
                        type: object
                      keep:
                        default: false
                        description: Take neither from a source image that holds them.
                        type: boolean
                    type: object
                  source:
                    default: https://dl.k8s.io/release
                    description: |-
                      Where nodes get kubeadm, kubelet and kubectl: an HTTPS mirror of the official release site,
                      `file:///FOLDER` on the node, or `image:REFERENCE` in EKS Anywhere's layout.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: must be https://HOST/PATH (with no user, password or
                        query), file:///FOLDER or image:REFERENCE
                      rule: self.matches(r'^(https://[A-Za-z0-9\[][A-Za-z0-9._~:/%+\[\]-]*|file:///\P{Cc}*|image:[A-Za-z0-9][A-Za-z0-9._:/@\[\]-]*)$')
                  timeouts:
                    default:
                      kubelet: 120s
                      step: 1200s
                    description: How long the work on a host may take.
                    properties:
                      kubelet:
                        default: 120s
                        description: How long a new kubelet has to become healthy
                          before a worker restores the old one.
                        maxLength: 18
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration such as 90s, 10m or 1h30m, longer
                            than zero and at most 720h
                          rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') &&
                            duration(self) > duration('0s') && duration(self) <= duration('720h')
                      step:
                        default: 1200s
                        description: |-
                          How long Refit waits to hear from a host in any one step before it halts the upgrade. It waits
                          longer where `kubelet`, or kubeadm on a control plane, allows the host more.
                        maxLength: 18
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration such as 90s, 10m or 1h30m, longer
                            than zero and at most 720h
                          rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') &&
                            duration(self) > duration('0s') && duration(self) <= duration('720h')
                    type: object
                type: object
              rollback:
                description: |-
                  Any new value takes an upgraded worker back to what it ran before. `refit rollback` sets it when the
                  budgets have room.
                maxLength: 64
                nullable: true
                type: string
              rollbackDrain:
                description: How the node is drained for that rollback, if not as
                  in the procedure.
                nullable: true
                properties:
                  deleteEmptyDirData:
                    default: false
                    description: Evict pods that use emptyDir volumes, whose data
                      is then lost.
                    type: boolean
                  force:
                    default: false
                    description: Evict pods that no controller will start again.
                    type: boolean
                  mode:
                    default: auto
                    description: |-
                      `auto` drains for a new minor version, a new containerd or a reboot, and a node with devices such as
                      GPUs; `always` and `never` do as they say.
                    enum:
                    - auto
                    - always
                    - never
                    type: string
                  rules:
                    description: The first rule that covers a pod says what becomes
                      of it. A Machine's MachineDrainRules follow these.
                    items:
                      properties:
                        behavior:
                          default: Drain
                          description: Drain evicts them, Skip leaves them on the
                            node, and WaitCompleted waits for them to end.
                          enum:
                          - Drain
                          - Skip
                          - WaitCompleted
                          type: string
                        namespaceSelector:
                          description: The labels of their namespaces; by default,
                            all namespaces.
                          nullable: true
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector
                                requirements. The requirements are ANDed.
                              items:
                                description: A label selector requirement is a selector
                                  that contains values, a key, and an operator that
                                  relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector
                                      applies to.
                                    type: string
                                  operator:
                                    description: operator represents a key's relationship
                                      to a set of values. Valid operators are In,
                                      NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: values is an array of string values.
                                      If the operator is In or NotIn, the values array
                                      must be non-empty. If the operator is Exists
                                      or DoesNotExist, the values array must be empty.
                                      This array is replaced during a strategic merge
                                      patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: matchLabels is a map of {key,value} pairs.
                                A single {key,value} in the matchLabels map is equivalent
                                to an element of matchExpressions, whose key field
                                is "key", the operator is "In", and the values array
                                contains only "value". The requirements are ANDed.
                              type: object
                          type: object
                        order:
                          default: 0
                          description: Pods are evicted once those of every lower
                            order have gone. A pod that no rule covers has order 0.
                          format: int32
                          maximum: 2147483647
                          minimum: -2147483648
                          type: integer
                        selector:
                          description: The labels of the pods that it covers; by default,
                            all pods.
                          nullable: true
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector
                                requirements. The requirements are ANDed.
                              items:
                                description: A label selector requirement is a selector
                                  that contains values, a key, and an operator that
                                  relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector
                                      applies to.
                                    type: string
                                  operator:
                                    description: operator represents a key's relationship
                                      to a set of values. Valid operators are In,
                                      NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: values is an array of string values.
                                      If the operator is In or NotIn, the values array
                                      must be non-empty. If the operator is Exists
                                      or DoesNotExist, the values array must be empty.
                                      This array is replaced during a strategic merge
                                      patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: matchLabels is a map of {key,value} pairs.
                                A single {key,value} in the matchLabels map is equivalent
                                to an element of matchExpressions, whose key field
                                is "key", the operator is "In", and the values array
                                contains only "value". The requirements are ANDed.
                              type: object
                          type: object
                      type: object
                    type: array
                  skipPods:
                    description: Pods of any namespace with these labels stay on their
                      node.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: matchExpressions is a list of label selector
                          requirements. The requirements are ANDed.
                        items:
                          description: A label selector requirement is a selector
                            that contains values, a key, and an operator that relates
                            the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector
                                applies to.
                              type: string
                            operator:
                              description: operator represents a key's relationship
                                to a set of values. Valid operators are In, NotIn,
                                Exists and DoesNotExist.
                              type: string
                            values:
                              description: values is an array of string values. If
                                the operator is In or NotIn, the values array must
                                be non-empty. If the operator is Exists or DoesNotExist,
                                the values array must be empty. This array is replaced
                                during a strategic merge patch.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: matchLabels is a map of {key,value} pairs. A
                          single {key,value} in the matchLabels map is equivalent
                          to an element of matchExpressions, whose key field is "key",
                          the operator is "In", and the values array contains only
                          "value". The requirements are ANDed.
                        type: object
                    type: object
                  timeout:
                    default: 600s
                    description: How long a drain may take. A worker that is not empty
                      by then is uncordoned, unchanged.
                    maxLength: 18
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m, longer
                        than zero and at most 720h
                      rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') && duration(self)
                        > duration('0s') && duration(self) <= duration('720h')
                  volumeDetachTimeout:
                    default: 300s
                    description: How long a drained node waits for its volumes to
                      detach. After that it goes on, with a warning.
                    maxLength: 18
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m, longer
                        than zero and at most 720h
                      rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') && duration(self)
                        > duration('0s') && duration(self) <= duration('720h')
                type: object
              route:
                description: Where this update lies on the node's route, and what
                  it replaces on a control plane.
                properties:
                  etcdFloor:
                    description: A control plane's etcd goes at least to this release,
                      unless kubeadm's configuration pins it.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: must be a Kubernetes version with all three numbers,
                        such as v1.34.3
                      rule: self.matches(r'^\s*[vV]?(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})(-(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)(\.(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*))*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?\s*$')
                  later:
                    description: The versions that the node goes to after this one,
                      oldest first. Its host is checked for them too.
                    items:
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - message: must be a Kubernetes version with all three numbers,
                          such as v1.34.3
                        rule: self.matches(r'^\s*[vV]?(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})(-(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)(\.(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*))*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?\s*$')
                    maxItems: 20
                    type: array
                  scope:
                    description: |-
                      What a control plane replaces: with-kubelet (all in one restart, after the drain), before-kubelet (the
                      static pods, then the drain and the kubelet; the default), kubelet-stays, or etcd alone. With
                      version-stays, any node is only maintained.
                    enum:
                    - before-kubelet
                    - with-kubelet
                    - kubelet-stays
                    - etcd
                    - version-stays
                    type: string
                  via:
                    description: 'For a worker that skips minor versions: one release
                      of each, oldest first, whose kubeadm runs too.'
                    items:
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - message: must be a Kubernetes version with all three numbers,
                          such as v1.34.3
                        rule: self.matches(r'^\s*[vV]?(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})(-(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)(\.(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*))*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?\s*$')
                    maxItems: 20
                    type: array
                type: object
              run:
                description: 'The run that it belongs to: status.run.id of its ClusterUpgrade,
                  or a period of its UpgradePolicy. By default, its version.'
                maxLength: 64
                nullable: true
                type: string
              soak:
                description: Makes the node a canary, which must pass its gates in
                  service for this long.
                maxLength: 18
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 90s, 10m or 1h30m, longer than
                    zero and at most 720h
                  rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') && duration(self)
                    > duration('0s') && duration(self) <= duration('720h')
              version:
                description: The Kubernetes version to reach.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: must be a Kubernetes version with all three numbers, such
                    as v1.34.3
                  rule: self.matches(r'^\s*[vV]?(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})(-(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)(\.(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*))*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?\s*$')
            required:
            - nodeName
            - nodeUID
            - version
            type: object
            x-kubernetes-validations:
            - message: the node cannot change; create a NodeUpdate for the other node
              rule: self.nodeName == oldSelf.nodeName && self.nodeUID == oldSelf.nodeUID
            - message: the version cannot change; delete this NodeUpdate and create
                another
              rule: self.version == oldSelf.version
            - message: the procedure cannot change; delete this NodeUpdate and create
                another
              rule: self.procedure == oldSelf.procedure
            - message: the cluster cannot change; create a NodeUpdate for the other
                cluster
              rule: 'has(self.clusterRef) ? has(oldSelf.clusterRef) && self.clusterRef
                == oldSelf.clusterRef : !has(oldSelf.clusterRef)'
            - message: controlPlane cannot change; delete this NodeUpdate and create
                another
              rule: 'has(self.controlPlane) ? has(oldSelf.controlPlane) && self.controlPlane
                == oldSelf.controlPlane : !has(oldSelf.controlPlane)'
            - message: the route cannot change; delete this NodeUpdate and create
                another
              rule: 'has(self.route) ? has(oldSelf.route) && self.route == oldSelf.route
                : !has(oldSelf.route)'
            - message: a started update cannot be held again; delete it to stop it
                at the next safe point
              rule: oldSelf.hold || !self.hold
          status:
            description: How far the node has come.
            nullable: true
            properties:
              agentRestarts:
                default: 0
                description: How many of this phase's agent pods ended without a report
                  and were replaced.
                format: uint32
                minimum: 0
                type: integer
              baseline:
                description: What the gates compare with, until the update ends.
                nullable: true
                properties:
                  daemonSets:
                    description: The DaemonSets that had a Ready pod on the node.
                    items:
                      properties:
                        kind:
                          description: Such as ReplicaSet.
                          type: string
                        name:
                          description: Its name.
                          type: string
                        namespace:
                          description: Its namespace.
                          type: string
                      required:
                      - kind
                      - name
                      - namespace
                      type: object
                    type: array
                  evicted:
                    description: The controllers of the Ready pods that the drain
                      evicts.
                    items:
                      properties:
                        kind:
                          description: Such as ReplicaSet.
                          type: string
                        name:
                          description: Its name.
                          type: string
                        namespace:
                          description: Its namespace.
                          type: string
                      required:
                      - kind
                      - name
                      - namespace
                      type: object
                    type: array
                  operatorManaged:
                    default: false
                    description: True if a pod on the node was under a budget that
                      an operator manages. Such nodes go one at a time.
                    type: boolean
                  resources:
                    additionalProperties:
                      format: int64
                      type: integer
                    description: The node's allocatable extended resources.
                    type: object
                type: object
              blockers:
                description: The first 20 pods that keep the node from being drained.
                items:
                  properties:
                    budgets:
                      description: The PodDisruptionBudgets that cover the pod.
                      items:
                        type: string
                      type: array
                    detail:
                      description: |-
                        What the API server said, if it refused the eviction for a reason of its own; or why the pod cannot
                        move.
                      nullable: true
                      type: string
                    pod:
                      description: The pod, as NAMESPACE/NAME.
                      type: string
                    reason:
                      description: |-
                        NoController, LocalData, SeveralBudgets, BudgetAllowsNone, CannotMove, RebootOverBudget,
                        BudgetExhausted, BudgetsOverlap, EvictionRefused, NotCompleted, Terminating or LastReplica.
                      enum:
                      - NoController
                      - LocalData
                      - SeveralBudgets
                      - BudgetAllowsNone
                      - CannotMove
                      - RebootOverBudget
                      - BudgetExhausted
                      - BudgetsOverlap
                      - EvictionRefused
                      - NotCompleted
                      - Terminating
                      - LastReplica
                      type: string
                  required:
                  - pod
                  - reason
                  type: object
                type: array
              bootID:
                description: The host's boot ID before its reboot.
                nullable: true
                type: string
              conditions:
                description: '`Ready`, and `Reconciling` or `Stalled` while true.'
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition
                        transitioned from one status to another. This should be when
                        the underlying condition changed.  If that is not known, then
                        using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating
                        details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation
                        that the condition was set based upon. For instance, if .metadata.generation
                        is currently 12, but the .status.conditions[x].observedGeneration
                        is 9, the condition is out of date with respect to the current
                        state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating
                        the reason for the condition's last transition. Producers
                        of specific condition types may define expected values and
                        meanings for this field, and whether the values are considered
                        a guaranteed API. The value should be a CamelCase string.
                        This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              cursor:
                default: 0
                description: The index of the present step. The phase is derived from
                  it until the update ends.
                format: uint32
                minimum: 0
                type: integer
              drewOnBudget:
                default: false
                description: True once the drain has used up a PodDisruptionBudget
                  that more of the node's pods need.
                type: boolean
              due:
                description: What maintenance the host's checks have found it to need.
                  Once it has succeeded, that is what it got.
                nullable: true
                properties:
                  certificates:
                    description: The certificates to renew, by kubeadm's names.
                    items:
                      type: string
                    type: array
                  certificatesExpireAt:
                    description: When the first of a control plane's certificates
                      expires, whether that is soon or not.
                    nullable: true
                    type: string
                  controlPlaneSettings:
                    description: The same for the static pods.
                    items:
                      type: string
                    type: array
                  kubeletSettings:
                    description: The first of the kubelet's settings that change.
                      A value shows only if it cannot be a secret.
                    items:
                      type: string
                    type: array
                  osUpdates:
                    description: How many packages are to be updated.
                    format: uint32
                    minimum: 0
                    type: integer
                  packages:
                    description: The first of those packages, each with its new version.
                    items:
                      type: string
                    type: array
                  reboot:
                    description: Whether it is to be rebooted.
                    type: boolean
                  runtime:
                    description: Which of containerd and the CNI plugins are to be
                      replaced.
                    items:
                      type: string
                    type: array
                  securityUpdates:
                    description: How many of those are security updates.
                    format: uint32
                    minimum: 0
                    type: integer
                type: object
              etcdSnapshot:
                description: The path, on this node, of the snapshot of etcd from
                  before the upgrade.
                nullable: true
                type: string
              failingSince:
                description: Since when a gate has not passed, or the agent's pod
                  has been refused.
                format: date-time
                nullable: true
                type: string
              failure:
                description: Why the node goes back to its old version unasked.
                nullable: true
                type: string
              findings:
                description: The preflight checks that failed.
                items:
                  properties:
                    check:
                      description: The name that ignorePreflightErrors takes.
                      type: string
                    message:
                      description: What is wrong, and what to do.
                      type: string
                  required:
                  - check
                  - message
                  type: object
                type: array
              fromVersion:
                description: The kubelet's version when the update began.
                nullable: true
                type: string
              goingBack:
                default: false
                description: True once the node has turned back towards fromVersion.
                type: boolean
              hasEvicted:
                description: |-
                  True once the drain has asked for an eviction. If it then runs out of time, Refit does not try again by
                  itself while pods are left: the uncordon brings the evicted ones back.
                type: boolean
              history:
                description: Each phase that the node has entered, with the time.
                  It is a log, and decides nothing.
                items:
                  properties:
                    at:
                      description: When it began.
                      format: date-time
                      type: string
                    phase:
                      description: The phase that began.
                      enum:
                      - Pending
                      - Staging
                      - Staged
                      - BeforeDrain
                      - ControlPlane
                      - Draining
                      - Applying
                      - Rebooting
                      - Verifying
                      - BeforeUncordon
                      - Gating
                      - Soaking
                      - Unhealthy
                      - Reverting
                      - Restoring
                      - Succeeded
                      - Restored
                      - RolledBack
                      - Blocked
                      - Failed
                      - Cancelled
                      type: string
                  required:
                  - at
                  - phase
                  type: object
                type: array
              host:
                default: Untouched
                description: Untouched, Changing, AtGoal, Restored (changed and put
                  back) or Broken (maybe half changed).
                enum:
                - Untouched
                - Changing
                - AtGoal
                - Restored
                - Broken
                type: string
              hostLog:
                description: The last error lines of the kubelet or kubeadm, from
                  the host.
                items:
                  type: string
                type: array
              lastHandledRollback:
                description: The value of spec.rollback that was last acted on.
                nullable: true
                type: string
              needsRepair:
                default: false
                description: |-
                  True if the host is broken, or failed a gate and could not go back. Refit then leaves its cordon in
                  place until this NodeUpdate is deleted.
                type: boolean
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              phase:
                default: Pending
                description: |-
                  Pending, Staging, Staged, BeforeDrain, ControlPlane, Draining, Applying, Rebooting, Verifying,
                  BeforeUncordon, Gating or Soaking; on the way back Unhealthy, Reverting or Restoring; in the end
                  Succeeded, Restored, RolledBack, Blocked, Failed or Cancelled.
                enum:
                - Pending
                - Staging
                - Staged
                - BeforeDrain
                - ControlPlane
                - Draining
                - Applying
                - Rebooting
                - Verifying
                - BeforeUncordon
                - Gating
                - Soaking
                - Unhealthy
                - Reverting
                - Restoring
                - Succeeded
                - Restored
                - RolledBack
                - Blocked
                - Failed
                - Cancelled
                type: string
              role:
                default: Worker
                description: Worker, FirstControlPlane (runs `kubeadm upgrade apply`)
                  or ControlPlane.
                enum:
                - Worker
                - FirstControlPlane
                - ControlPlane
                type: string
              rollbacks:
                default: 0
                description: How often its host was told to go back, which tells those
                  agent pods apart.
                format: uint32
                minimum: 0
                type: integer
              slotsTaken:
                default: 0
                description: How many slots of the Admission it has taken.
                format: uint32
                minimum: 0
                type: integer
              steps:
                description: What is done to the node on its present way, there or
                  back. Those after Start are chosen as it starts.
                items:
                  properties:
                    name:
                      description: |-
                        Stage, Start, BeforeDrain, ControlPlane, Drain, ControlPlaneAndKubelet, Apply, UpdateOs, Reboot, Verify,
                        BeforeUncordon, Gate or Soak; on the way back AwaitRollback, RollBack or VerifyRollback. AwaitJobs,
                        AwaitVolumes, AwaitBudgets and another Drain are put in when the node turns out to need them.
                      enum:
                      - Stage
                      - Start
                      - BeforeDrain
                      - ControlPlane
                      - AwaitJobs
                      - Drain
                      - AwaitVolumes
                      - AwaitBudgets
                      - ControlPlaneAndKubelet
                      - Apply
                      - UpdateOs
                      - Reboot
                      - Verify
                      - BeforeUncordon
                      - Gate
                      - Soak
                      - AwaitRollback
                      - RollBack
                      - VerifyRollback
                      type: string
                    startedAt:
                      description: When it began, unless it has not, or had nothing
                        to do.
                      format: date-time
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                type: array
              stepsTaken:
                default: 0
                description: How many steps it has begun, which tells its Jobs apart.
                format: uint32
                minimum: 0
                type: integer
              wait:
                description: What keeps the node from starting or from going back,
                  other than its place in line.
                nullable: true
                properties:
                  blocked:
                    default: false
                    description: True if it will not end unless someone acts.
                    type: boolean
                  message:
                    description: What it waits for.
                    type: string
                required:
                - message
                type: object
              warnings:
                description: The first 10 warnings of the host's checks and of kubeadm.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: NodeUpdate
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    refit.dev/schema-revision: "4"
  name: upgradepolicies.refit.dev
spec:
  group: refit.dev
  names:
    categories:
    - refit
    kind: UpgradePolicy
    plural: upgradepolicies
    singular: upgradepolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .spec.machineDeployment
      name: Deployment
      type: string
    - jsonPath: .spec.source
      name: Source
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: How Cluster API's machines are upgraded in place, whether its
          hooks or EKS Anywhere's annotations ask for it, and with `every` how they
          are maintained. It chooses what runs as root on those machines.
        properties:
          spec:
            description: |-
              Which machines of this namespace the policy is for, and how they are upgraded. Of several that fit, the
              narrowest applies, whole.
            properties:
              canary:
                description: Upgrade a few workers first, and watch them before any
                  other starts.
                nullable: true
                properties:
                  nodes:
                    default: 1
                    description: How many workers go first.
                    format: uint32
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  promotion:
                    default: auto
                    description: After the soak, `auto` goes on by itself and `manual`
                      waits for `refit resume`.
                    enum:
                    - auto
                    - manual
                    type: string
                  soak:
                    default: 600s
                    description: How long each must stay in service, passing its gates.
                    maxLength: 18
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m, longer
                        than zero and at most 720h
                      rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') && duration(self)
                        > duration('0s') && duration(self) <= duration('720h')
                type: object
              clusterName:
                description: Only for the machines of this Cluster.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - message: must be the name of an object in this namespace
                  rule: self.matches(r'^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$')
              digests:
                description: |-
                  Digests that the binaries must have, each as `[VERSION/][ARCHITECTURE/]BINARY=SHA256`; without a version,
                  the target's. A mirror's own checksum proves only that a download is whole.
                items:
                  maxLength: 160
                  type: string
                  x-kubernetes-validations:
                  - message: must be [VERSION/][ARCHITECTURE/]BINARY=SHA256, for kubeadm,
                      kubelet or kubectl
                    rule: self.matches(r'^(v?(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})(-(alpha|beta|rc)\.(0|[1-9][0-9]{0,5})|(-[a-z][a-z0-9-]{0,31})?)/)?([a-z0-9]+/)?(kubeadm|kubelet|kubectl)=[0-9a-fA-F]{64}$')
                maxItems: 128
                type: array
              downloads:
                description: How nodes reach mirrors and package repositories.
                properties:
                  certificateAuthority:
                    description: PEM certificates that downloads trust, beside those
                      that the node trusts.
                    maxLength: 32768
                    type: string
                    x-kubernetes-validations:
                    - message: must be PEM certificates, and no key
                      rule: self.contains('-----BEGIN CERTIFICATE-----') && !self.contains('PRIVATE
                        KEY')
                  noProxy:
                    description: Hosts to reach without the proxy. A leading dot stands
                      for all hosts in a domain.
                    items:
                      maxLength: 253
                      type: string
                      x-kubernetes-validations:
                      - message: must be one host, or a domain after a dot
                        rule: self.matches(r'^\.?[A-Za-z0-9][A-Za-z0-9._-]*$')
                    maxItems: 32
                    type: array
                  proxy:
                    description: '`http://HOST:PORT` or `https://HOST:PORT`. Only
                      downloads use it.'
                    maxLength: 300
                    type: string
                    x-kubernetes-validations:
                    - message: must be http://HOST:PORT or https://HOST:PORT; a user
                        and password go into proxySecret
                      rule: self.matches(r'^https?://[A-Za-z0-9\[][A-Za-z0-9._:\[\]-]*/?$')
                  proxySecret:
                    description: A Secret in the agents' namespace, with the proxy's
                      `username` and `password`.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of an object in this namespace
                      rule: self.matches(r'^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$')
                type: object
              drain:
                default:
                  deleteEmptyDirData: false
                  force: false
                  mode: auto
                  timeout: 600s
                  volumeDetachTimeout: 300s
                description: When and how pods are evicted before a node's kubelet
                  is replaced.
                properties:
                  deleteEmptyDirData:
                    default: false
                    description: Evict pods that use emptyDir volumes, whose data
                      is then lost.
                    type: boolean
                  force:
                    default: false
                    description: Evict pods that no controller will start again.
                    type: boolean
                  mode:
                    default: auto
                    description: |-
                      `auto` drains for a new minor version, a new containerd or a reboot, and a node with devices such as
                      GPUs; `always` and `never` do as they say.
                    enum:
                    - auto
                    - always
                    - never
                    type: string
                  rules:
                    description: The first rule that covers a pod says what becomes
                      of it. A Machine's MachineDrainRules follow these.
                    items:
                      properties:
                        behavior:
                          default: Drain
                          description: Drain evicts them, Skip leaves them on the
                            node, and WaitCompleted waits for them to end.
                          enum:
                          - Drain
                          - Skip
                          - WaitCompleted
                          type: string
                        namespaceSelector:
                          description: The labels of their namespaces; by default,
                            all namespaces.
                          nullable: true
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector
                                requirements. The requirements are ANDed.
                              items:
                                description: A label selector requirement is a selector
                                  that contains values, a key, and an operator that
                                  relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector
                                      applies to.
                                    type: string
                                  operator:
                                    description: operator represents a key's relationship
                                      to a set of values. Valid operators are In,
                                      NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: values is an array of string values.
                                      If the operator is In or NotIn, the values array
                                      must be non-empty. If the operator is Exists
                                      or DoesNotExist, the values array must be empty.
                                      This array is replaced during a strategic merge
                                      patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: matchLabels is a map of {key,value} pairs.
                                A single {key,value} in the matchLabels map is equivalent
                                to an element of matchExpressions, whose key field
                                is "key", the operator is "In", and the values array
                                contains only "value". The requirements are ANDed.
                              type: object
                          type: object
                        order:
                          default: 0
                          description: Pods are evicted once those of every lower
                            order have gone. A pod that no rule covers has order 0.
                          format: int32
                          maximum: 2147483647
                          minimum: -2147483648
                          type: integer
                        selector:
                          description: The labels of the pods that it covers; by default,
                            all pods.
                          nullable: true
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector
                                requirements. The requirements are ANDed.
                              items:
                                description: A label selector requirement is a selector
                                  that contains values, a key, and an operator that
                                  relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector
                                      applies to.
                                    type: string
                                  operator:
                                    description: operator represents a key's relationship
                                      to a set of values. Valid operators are In,
                                      NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: values is an array of string values.
                                      If the operator is In or NotIn, the values array
                                      must be non-empty. If the operator is Exists
                                      or DoesNotExist, the values array must be empty.
                                      This array is replaced during a strategic merge
                                      patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: matchLabels is a map of {key,value} pairs.
                                A single {key,value} in the matchLabels map is equivalent
                                to an element of matchExpressions, whose key field
                                is "key", the operator is "In", and the values array
                                contains only "value". The requirements are ANDed.
                              type: object
                          type: object
                      type: object
                    type: array
                  skipPods:
                    description: Pods of any namespace with these labels stay on their
                      node.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: matchExpressions is a list of label selector
                          requirements. The requirements are ANDed.
                        items:
                          description: A label selector requirement is a selector
                            that contains values, a key, and an operator that relates
                            the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector
                                applies to.
                              type: string
                            operator:
                              description: operator represents a key's relationship
                                to a set of values. Valid operators are In, NotIn,
                                Exists and DoesNotExist.
                              type: string
                            values:
                              description: values is an array of string values. If
                                the operator is In or NotIn, the values array must
                                be non-empty. If the operator is Exists or DoesNotExist,
                                the values array must be empty. This array is replaced
                                during a strategic merge patch.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          nullable: true
                          type: string
                        description: matchLabels is a map of {key,value} pairs. A
                          single {key,value} in the matchLabels map is equivalent
                          to an element of matchExpressions, whose key field is "key",
                          the operator is "In", and the values array contains only
                          "value". The requirements are ANDed.
                        maxProperties: 256
                        type: object
                        x-kubernetes-validations:
                        - message: a label has no value; give it one, or "" for the
                            empty one
                          rule: self.all(key, type(self[key]) == string)
                        - message: the last label has no value or is gone; give it
                            one, or remove matchLabels to select everything
                          rule: size(self) > 0 || size(oldSelf) == 0
                    type: object
                  timeout:
                    default: 600s
                    description: How long a drain may take. A worker that is not empty
                      by then is uncordoned, unchanged.
                    maxLength: 18
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m, longer
                        than zero and at most 720h
                      rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') && duration(self)
                        > duration('0s') && duration(self) <= duration('720h')
                  volumeDetachTimeout:
                    default: 300s
                    description: How long a drained node waits for its volumes to
                      detach. After that it goes on, with a warning.
                    maxLength: 18
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m, longer
                        than zero and at most 720h
                      rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') && duration(self)
                        > duration('0s') && duration(self) <= duration('720h')
                type: object
              every:
                description: |-
                  Makes `maintenance` a standing order: a run begins once in each such period since the policy was created,
                  inside a window. Without it, machines are maintained only as they are upgraded.
                maxLength: 18
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 90s, 10m or 1h30m, longer than
                    zero and at most 720h
                  rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') && duration(self)
                    > duration('0s') && duration(self) <= duration('720h')
              failureBudget:
                default: 0
                description: |-
                  How many workers may fail, and be left Ready at their old version, before the rollout halts. A
                  canary, a control plane or a host that needs repair always halts it.
                format: uint32
                maximum: 1000000
                minimum: 0
                type: integer
              freezes:
                description: |-
                  Days on which no node starts, each as `FIRST[/LAST] [TIME-ZONE]`, such as `2027-12-20/2028-01-05`. The zone is
                  UTC by default.
                items:
                  maxLength: 100
                  type: string
                  x-kubernetes-validations:
                  - message: must be FIRST[/LAST] [TIME-ZONE], such as 2027-12-20/2028-01-05
                      Europe/Berlin
                    rule: self.matches(r'^[0-9]{4}-[0-9]{2}-[0-9]{2}(/[0-9]{4}-[0-9]{2}-[0-9]{2})?(
                      [A-Za-z0-9_+/-]+)?$')
                maxItems: 64
                type: array
              gates:
                default:
                  timeout: 300s
                description: What must be true after each node, and throughout a canary's
                  soak.
                properties:
                  queries:
                    description: |-
                      PromQL for the server at the operator's --prometheus-url, in which $node and $cluster stand for
                      those names. A query passes when it returns a sample, and none that is 0 or NaN.
                    items:
                      maxLength: 2048
                      minLength: 1
                      type: string
                    maxItems: 8
                    type: array
                  skip:
                    description: 'Built-in gates to leave out: daemonSets, resources
                      or workloads.'
                    items:
                      enum:
                      - daemonSets
                      - resources
                      - workloads
                      type: string
                    maxItems: 3
                    type: array
                  timeout:
                    default: 300s
                    description: How long a gate may go without passing. After that
                      it has failed, and a worker is restored.
                    maxLength: 18
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m, longer
                        than zero and at most 720h
                      rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') && duration(self)
                        > duration('0s') && duration(self) <= duration('720h')
                type: object
              groupBudgets:
                description: Further budgets, each for every group of workers that
                  share a value of one label.
                items:
                  properties:
                    label:
                      description: The key of a node label, such as example.com/rack.
                        Workers without it are in no group.
                      maxLength: 317
                      type: string
                      x-kubernetes-validations:
                      - message: must be the key of a label, without a value
                        rule: self.matches(r'^([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$')
                    maxUnavailable:
                      default: 1
                      description: How many workers of each group may be down at once,
                        as a number or a percentage of the group.
                      maximum: 1000000
                      minimum: 1
                      nullable: true
                      pattern: ^(100%|[1-9][0-9]?%|[1-9][0-9]{0,5})$
                      x-kubernetes-int-or-string: true
                  required:
                  - label
                  type: object
                maxItems: 8
                type: array
              hooks:
                default: {}
                description: Jobs of your own that run around each node's drain.
                properties:
                  beforeDrain:
                    description: Runs before anything on the node changes. If it fails,
                      the node is left as it is.
                    nullable: true
                    properties:
                      cronJob:
                        description: |-
                          A CronJob, usually suspended, in Refit's namespace of the node's cluster. Its Job runs once for each
                          node, with REFIT_NODE, REFIT_FROM_VERSION, REFIT_TO_VERSION and REFIT_HOOK set.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: must be the name of an object in this namespace
                          rule: self.matches(r'^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$')
                      onNode:
                        default: false
                        description: Run the Job's pods on the node itself.
                        type: boolean
                      timeout:
                        default: 600s
                        description: How long the Job may take.
                        maxLength: 18
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration such as 90s, 10m or 1h30m, longer
                            than zero and at most 720h
                          rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') &&
                            duration(self) > duration('0s') && duration(self) <= duration('720h')
                    required:
                    - cronJob
                    type: object
                  beforeUncordon:
                    description: Runs once the node is Ready again. If it fails, a
                      worker is restored.
                    nullable: true
                    properties:
                      cronJob:
                        description: |-
                          A CronJob, usually suspended, in Refit's namespace of the node's cluster. Its Job runs once for each
                          node, with REFIT_NODE, REFIT_FROM_VERSION, REFIT_TO_VERSION and REFIT_HOOK set.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: must be the name of an object in this namespace
                          rule: self.matches(r'^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$')
                      onNode:
                        default: false
                        description: Run the Job's pods on the node itself.
                        type: boolean
                      timeout:
                        default: 600s
                        description: How long the Job may take.
                        maxLength: 18
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration such as 90s, 10m or 1h30m, longer
                            than zero and at most 720h
                          rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') &&
                            duration(self) > duration('0s') && duration(self) <= duration('720h')
                    required:
                    - cronJob
                    type: object
                type: object
              ignorePreflightErrors:
                description: Preflight checks, Refit's or kubeadm's, that may fail
                  without stopping the upgrade; or `all`.
                items:
                  maxLength: 128
                  type: string
                  x-kubernetes-validations:
                  - message: must be one name; give each its own list item
                    rule: self.matches(r'^[A-Za-z0-9][A-Za-z0-9/._-]*$')
                maxItems: 64
                type: array
              imagePullSecrets:
                description: Secrets in the agents' namespace with which nodes pull
                  the agent's image and a source image.
                items:
                  maxLength: 253
                  type: string
                  x-kubernetes-validations:
                  - message: must be the name of an object in this namespace
                    rule: self.matches(r'^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$')
                maxItems: 8
                type: array
              kubeadm:
                default:
                  keepEdits: false
                  skipEtcd: false
                description: What is passed to `kubeadm upgrade`.
                properties:
                  keepEdits:
                    default: false
                    description: |-
                      Carry each host's hand edits to its manifests and its kubelet's configuration over, in this upgrade
                      and in later ones.
                    type: boolean
                  patches:
                    description: A folder on every node that holds kubeadm patches.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: must be an absolute path on the node
                      rule: self.matches(r'^/\P{Cc}*$')
                  skipEtcd:
                    default: false
                    description: Leave etcd as it is.
                    type: boolean
                  skipPhases:
                    description: Phases to skip, such as `addon/coredns`.
                    items:
                      maxLength: 128
                      type: string
                      x-kubernetes-validations:
                      - message: must be one name; give each its own list item
                        rule: self.matches(r'^[A-Za-z0-9][A-Za-z0-9/._-]*$')
                    maxItems: 64
                    type: array
                type: object
              longJobs:
                default:
                  timeout: 3600s
                description: Pods whose nodes go last, and are waited for.
                properties:
                  selector:
                    description: Pods of any namespace that count, besides those annotated
                      karpenter.sh/do-not-disrupt.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: matchExpressions is a list of label selector
                          requirements. The requirements are ANDed.
                        items:
                          description: A label selector requirement is a selector
                            that contains values, a key, and an operator that relates
                            the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector
                                applies to.
                              type: string
                            operator:
                              description: operator represents a key's relationship
                                to a set of values. Valid operators are In, NotIn,
                                Exists and DoesNotExist.
                              type: string
                            values:
                              description: values is an array of string values. If
                                the operator is In or NotIn, the values array must
                                be non-empty. If the operator is Exists or DoesNotExist,
                                the values array must be empty. This array is replaced
                                during a strategic merge patch.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          nullable: true
                          type: string
                        description: matchLabels is a map of {key,value} pairs. A
                          single {key,value} in the matchLabels map is equivalent
                          to an element of matchExpressions, whose key field is "key",
                          the operator is "In", and the values array contains only
                          "value". The requirements are ANDed.
                        maxProperties: 256
                        type: object
                        x-kubernetes-validations:
                        - message: a label has no value; give it one, or "" for the
                            empty one
                          rule: self.all(key, type(self[key]) == string)
                        - message: the last label has no value or is gone; give it
                            one, or remove matchLabels to select everything
                          rule: size(self) > 0 || size(oldSelf) == 0
                    type: object
                  timeout:
                    default: 3600s
                    description: How long each worker waits for them, cordoned. After
                      that they are evicted.
                    maxLength: 18
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m, longer
                        than zero and at most 720h
                      rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') && duration(self)
                        > duration('0s') && duration(self) <= duration('720h')
                type: object
              machineDeployment:
                description: Only for the machines of this MachineDeployment.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - message: must be the name of an object in this namespace
                  rule: self.matches(r'^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$')
              maintenance:
                description: What every selected node gets once in a run if it needs
                  it, with a new version or without.
                properties:
                  osUpdates:
                    description: 'The updates to install through apt or dnf: `security`
                      or `all`. They cannot be undone.'
                    enum:
                    - security
                    - all
                    - null
                    nullable: true
                    type: string
                  reboot:
                    description: |-
                      `if-required` reboots a host that has /var/run/reboot-required, or for which `needs-restarting -r` says so.
                      `always` reboots every host.
                    enum:
                    - if-required
                    - always
                    - null
                    nullable: true
                    type: string
                  renewCertificates:
                    description: Renew kubeadm's certificates and kubeconfigs that
                      expire within this many days.
                    format: uint32
                    maximum: 36500
                    minimum: 1
                    nullable: true
                    type: integer
                  syncConfig:
                    description: Give hosts what `kubelet-config` and `kubeadm-config`
                      say now.
                    type: boolean
                type: object
              maintenanceWindows:
                description: Nodes start only inside one of these; started ones finish.
                  With none, they start at any time.
                items:
                  description: A stretch of the day, by the clocks of one place.
                  properties:
                    days:
                      description: 'The days on which it opens: Mon, Tue, Wed, Thu,
                        Fri, Sat or Sun. Every day by default.'
                      items:
                        enum:
                        - Mon
                        - Tue
                        - Wed
                        - Thu
                        - Fri
                        - Sat
                        - Sun
                        type: string
                      maxItems: 7
                      type: array
                    end:
                      description: 'When it closes: on the next day, unless this is
                        later than start.'
                      maxLength: 5
                      type: string
                      x-kubernetes-validations:
                      - message: must be a time of day from 00:00 to 23:59
                        rule: self.matches(r'^([01]?[0-9]|2[0-3]):[0-5][0-9]$')
                    start:
                      description: When it opens, such as "22:00".
                      maxLength: 5
                      type: string
                      x-kubernetes-validations:
                      - message: must be a time of day from 00:00 to 23:59
                        rule: self.matches(r'^([01]?[0-9]|2[0-3]):[0-5][0-9]$')
                    timeZone:
                      default: UTC
                      description: A name from the IANA database, such as Europe/Berlin.
                      maxLength: 64
                      minLength: 1
                      type: string
                  required:
                  - end
                  - start
                  type: object
                maxItems: 32
                type: array
              maxUnavailable:
                default: 1
                description: |-
                  How many of a MachineDeployment's nodes may be down at once, as a number or a percentage. For an upgrade
                  under the hooks, the MachineDeployment's own maxUnavailable sets the pace instead.
                nullable: true
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a number of nodes from 1, or a percentage from
                    1% to 100%
                  rule: 'type(self) == int ? self >= 1 && self <= 1000000 : self.matches(''^(100%|[1-9][0-9]?%|[1-9][0-9]{0,5})$'')'
              oneZoneAtATime:
                default: false
                description: Workers that are down together all have the same topology.kubernetes.io/zone.
                type: boolean
              packages:
                default: auto
                description: |-
                  Whether a node whose kubelet belongs to an apt or dnf package is upgraded through its package
                  repositories: `always`, `never`, or `auto`, which does so unless `source` is set.
                enum:
                - auto
                - always
                - never
                type: string
              reboot:
                default: false
                description: Reboot each node after its kubelet is replaced, before
                  it is uncordoned.
                type: boolean
              runtime:
                description: containerd and the CNI plugins, which are replaced together
                  with the kubelet.
                properties:
                  cniPlugins:
                    description: The release of the CNI plugins to install.
                    nullable: true
                    properties:
                      digests:
                        description: Digests that the archive must have, each as `[ARCHITECTURE=]SHA256`.
                        items:
                          maxLength: 80
                          type: string
                          x-kubernetes-validations:
                          - message: must be [ARCHITECTURE=]SHA256
                            rule: self.matches(r'^([a-z0-9]+=)?[0-9a-fA-F]{64}$')
                        maxItems: 8
                        type: array
                      source:
                        description: An HTTPS mirror of the project's GitHub releases,
                          or `file:///FOLDER` on the node with the archive.
                        maxLength: 1024
                        type: string
                        x-kubernetes-validations:
                        - message: must be https://HOST/PATH (with no user, password
                            or query) or file:///FOLDER
                          rule: self.matches(r'^(https://[A-Za-z0-9\[][A-Za-z0-9._~:/%+\[\]-]*|file:///\P{Cc}*)$')
                      version:
                        description: Such as v2.1.4.
                        maxLength: 64
                        type: string
                        x-kubernetes-validations:
                        - message: must be a Kubernetes version with all three numbers,
                            such as v1.34.3
                          rule: self.matches(r'^\s*[vV]?(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})(-(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)(\.(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*))*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?\s*$')
                    required:
                    - version
                    type: object
                  containerd:
                    description: The release of containerd to install.
                    nullable: true
                    properties:
                      digests:
                        description: Digests that the archive must have, each as `[ARCHITECTURE=]SHA256`.
                        items:
                          maxLength: 80
                          type: string
                          x-kubernetes-validations:
                          - message: must be [ARCHITECTURE=]SHA256
                            rule: self.matches(r'^([a-z0-9]+=)?[0-9a-fA-F]{64}$')
                        maxItems: 8
                        type: array
                      source:
                        description: An HTTPS mirror of the project's GitHub releases,
                          or `file:///FOLDER` on the node with the archive.
                        maxLength: 1024
                        type: string
                        x-kubernetes-validations:
                        - message: must be https://HOST/PATH (with no user, password
                            or query) or file:///FOLDER
                          rule: self.matches(r'^(https://[A-Za-z0-9\[][A-Za-z0-9._~:/%+\[\]-]*|file:///\P{Cc}*)$')
                      version:
                        description: Such as v2.1.4.
                        maxLength: 64
                        type: string
                        x-kubernetes-validations:
                        - message: must be a Kubernetes version with all three numbers,
                            such as v1.34.3
                          rule: self.matches(r'^\s*[vV]?(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})\.(0|[1-9][0-9]{0,5})(-(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)(\.(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*))*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?\s*$')
                    required:
                    - version
                    type: object
                  keep:
                    default: false
                    description: Take neither from a source image that holds them.
                    type: boolean
                type: object
              skipBlockedNodes:
                default: false
                description: Start although some workers have certain blockers. They
                  are left as they are, and named.
                type: boolean
              source:
                default: https://dl.k8s.io/release
                description: |-
                  Where nodes get kubeadm, kubelet and kubectl: an HTTPS mirror of the official release site,
                  `file:///FOLDER` on the node, or `image:REFERENCE` in EKS Anywhere's layout.
                maxLength: 1024
                type: string
                x-kubernetes-validations:
                - message: must be https://HOST/PATH (with no user, password or query),
                    file:///FOLDER or image:REFERENCE
                  rule: self.matches(r'^(https://[A-Za-z0-9\[][A-Za-z0-9._~:/%+\[\]-]*|file:///\P{Cc}*|image:[A-Za-z0-9][A-Za-z0-9._:/@\[\]-]*)$')
              timeouts:
                default:
                  kubelet: 120s
                  step: 1200s
                description: How long the work on a host may take.
                properties:
                  kubelet:
                    default: 120s
                    description: How long a new kubelet has to become healthy before
                      a worker restores the old one.
                    maxLength: 18
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m, longer
                        than zero and at most 720h
                      rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') && duration(self)
                        > duration('0s') && duration(self) <= duration('720h')
                  step:
                    default: 1200s
                    description: |-
                      How long Refit waits to hear from a host in any one step before it halts the upgrade. It waits
                      longer where `kubelet`, or kubeadm on a control plane, allows the host more.
                    maxLength: 18
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m, longer
                        than zero and at most 720h
                      rule: self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') && duration(self)
                        > duration('0s') && duration(self) <= duration('720h')
                type: object
            type: object
        required:
        - spec
        title: UpgradePolicy
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    refit.dev/schema-revision: "4"
  name: admissions.refit.dev
spec:
  group: refit.dev
  names:
    categories:
    - refit
    kind: Admission
    plural: admissions
    singular: admission
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Which nodes of one cluster may be out of service, whatever asked
          for their upgrades. Its name is the UID of that cluster's namespace kube-system.
          Refit keeps it while nodes hold slots; do not edit it.
        properties:
          spec:
            description: Which NodeUpdates have been let start. Refit changes it only
              as it last saw it, so budgets cannot add up.
            properties:
              slots:
                default: []
                description: A slot is free again once its NodeUpdate has let go of
                  the node, and is removed with a later change.
                items:
                  properties:
                    clusterName:
                      description: The NodeUpdate's clusterRef, if it has one.
                      nullable: true
                      type: string
                    longJobs:
                      description: The NodeUpdate's spec.longJobs.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    namespace:
                      description: The namespace of its NodeUpdate.
                      type: string
                    nodeName:
                      description: The name of the Node.
                      type: string
                    number:
                      description: What the NodeUpdate's status.slotsTaken is once
                        it has taken this slot.
                      format: uint32
                      minimum: 0
                      type: integer
                    rollback:
                      description: 'For a slot to go back in: the NodeUpdate''s next
                        spec.rollback.'
                      nullable: true
                      type: string
                    rollbackDrain:
                      description: How the node is drained for that, if not as in
                        its procedure.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    soak:
                      description: Makes the node a canary, for this long.
                      nullable: true
                      type: string
                    startBy:
                      description: When the maintenance window closes.
                      format: date-time
                      nullable: true
                      type: string
                    uid:
                      description: The UID of the NodeUpdate.
                      type: string
                  required:
                  - namespace
                  - nodeName
                  - number
                  - uid
                  type: object
                type: array
            type: object
        required:
        - spec
        title: Admission
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    refit.dev/schema-revision: "4"
  name: runrecords.refit.dev
spec:
  group: refit.dev
  names:
    categories:
    - refit
    kind: RunRecord
    plural: runrecords
    singular: runrecord
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.from
      name: From
      type: string
    - jsonPath: .spec.to
      name: To
      type: string
    - jsonPath: .spec.outcome
      name: Outcome
      type: string
    - jsonPath: .spec.requestedBy
      name: By
      type: string
    - jsonPath: .spec.startedAt
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What one run did, for `refit history`. It outlives the run's
          other objects, and decides nothing. Refit keeps the last 50 of each cluster.
        properties:
          spec:
            description: What one run did.
            properties:
              cluster:
                description: The Cluster in this namespace whose machines it changed;
                  none for this cluster's nodes.
                nullable: true
                type: string
              done:
                default: 0
                description: How many of them need no more work.
                format: uint32
                minimum: 0
                type: integer
              endedAt:
                description: When it ended or stopped; none while it goes on.
                format: date-time
                nullable: true
                type: string
              events:
                default: []
                description: 'Each change of its outcome: the first, and the last
                  49.'
                items:
                  properties:
                    at:
                      description: When it happened.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: Why.
                      type: string
                    outcome:
                      description: What the run became.
                      enum:
                      - Running
                      - Soaking
                      - AwaitingPromotion
                      - Paused
                      - Blocked
                      - Halted
                      - RollingBack
                      - RolledBack
                      - Aborted
                      - Cancelled
                      - Succeeded
                      type: string
                  required:
                  - at
                  - outcome
                  type: object
                type: array
              from:
                description: The oldest kubelet version that it began with.
                nullable: true
                type: string
              message:
                default: ""
                description: How it stood when this was written.
                type: string
              nodes:
                default: 0
                description: How many nodes it was for.
                format: uint32
                minimum: 0
                type: integer
              observed:
                default: ""
                description: A digest of what Refit saw, so that it writes only for
                  a change.
                type: string
              outcome:
                description: |-
                  Running, Soaking, AwaitingPromotion, Paused, Blocked, Halted, RollingBack, RolledBack, Aborted,
                  Cancelled or Succeeded.
                enum:
                - Running
                - Soaking
                - AwaitingPromotion
                - Paused
                - Blocked
                - Halted
                - RollingBack
                - RolledBack
                - Aborted
                - Cancelled
                - Succeeded
                type: string
              requestedBy:
                default: ""
                description: 'Who asked: a command''s login, the program that wrote
                  the manifest, or Cluster API.'
                type: string
              selector:
                description: The nodes that it was for, if not all.
                nullable: true
                type: string
              snapshots:
                default: []
                description: The last 25 snapshots of etcd that it took.
                items:
                  properties:
                    before:
                      description: The change that it was taken before.
                      type: string
                    node:
                      description: The node that has it.
                      type: string
                    path:
                      description: Its path there.
                      type: string
                  required:
                  - before
                  - node
                  - path
                  type: object
                type: array
              startedAt:
                description: When it began.
                format: date-time
                type: string
              to:
                description: Its goal, such as v1.34.3.
                type: string
              updatedAt:
                description: When this was written.
                format: date-time
                type: string
              updates:
                default: []
                description: Up to 250 of its NodeUpdates. Those that failed and those
                  of control planes are kept first.
                items:
                  description: One node's part in one stage.
                  properties:
                    controlPlane:
                      default: false
                      description: True for a control plane.
                      type: boolean
                    history:
                      default: []
                      description: The last 24 phases that it entered, with their
                        times.
                      items:
                        properties:
                          at:
                            description: When it began.
                            format: date-time
                            type: string
                          phase:
                            description: The phase that began.
                            enum:
                            - Pending
                            - Staging
                            - Staged
                            - BeforeDrain
                            - ControlPlane
                            - Draining
                            - Applying
                            - Rebooting
                            - Verifying
                            - BeforeUncordon
                            - Gating
                            - Soaking
                            - Unhealthy
                            - Reverting
                            - Restoring
                            - Succeeded
                            - Restored
                            - RolledBack
                            - Blocked
                            - Failed
                            - Cancelled
                            type: string
                        required:
                        - at
                        - phase
                        type: object
                      type: array
                    id:
                      description: The start of the NodeUpdate's UID.
                      type: string
                    node:
                      description: The name of the Node.
                      type: string
                    phase:
                      description: Its last phase.
                      enum:
                      - Pending
                      - Staging
                      - Staged
                      - BeforeDrain
                      - ControlPlane
                      - Draining
                      - Applying
                      - Rebooting
                      - Verifying
                      - BeforeUncordon
                      - Gating
                      - Soaking
                      - Unhealthy
                      - Reverting
                      - Restoring
                      - Succeeded
                      - Restored
                      - RolledBack
                      - Blocked
                      - Failed
                      - Cancelled
                      type: string
                    problem:
                      description: What went wrong, if anything did.
                      nullable: true
                      type: string
                    to:
                      description: What it was to reach.
                      type: string
                  required:
                  - id
                  - node
                  - phase
                  - to
                  type: object
                type: array
            required:
            - outcome
            - startedAt
            - to
            - updatedAt
            type: object
        required:
        - spec
        title: RunRecord
        type: object
    served: true
    storage: true
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: refit
    app.kubernetes.io/name: refit
    app.kubernetes.io/part-of: refit
    app.kubernetes.io/version: 0.1.0
  name: refit-upgrade
rules:
  - apiGroups:
    - apiextensions.k8s.io
    resourceNames:
    - nodeupdates.refit.dev
    resources:
    - customresourcedefinitions
    verbs:
    - get
  - apiGroups:
    - refit.dev
    resources:
    - nodeupdates
    verbs:
    - list
    - watch
    - create
    - patch
    - delete
  - apiGroups:
    - refit.dev
    resources:
    - admissions
    verbs:
    - list
    - watch
    - create
    - patch
    - delete
  - apiGroups:
    - refit.dev
    resources:
    - runrecords
    verbs:
    - get
    - list
    - watch
    - create
    - patch
    - delete
  - apiGroups:
    - refit.dev
    resources:
    - clusterupgrades
    verbs:
    - list
    - watch
  - apiGroups:
    - refit.dev
    resources:
    - clusterupgrades/status
    verbs:
    - patch
  - apiGroups:
    - ""
    resourceNames:
    - kube-system
    resources:
    - namespaces
    verbs:
    - get
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - list
    - watch
    - patch
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resourceNames:
    - kubeadm-config
    resources:
    - configmaps
    verbs:
    - list
    - watch
  - nonResourceURLs:
    - /metrics
    verbs:
    - get
  - apiGroups:
    - ""
    resources:
    - pods/eviction
    verbs:
    - create
  - apiGroups:
    - policy
    resources:
    - poddisruptionbudgets
    verbs:
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - daemonsets
    - replicasets
    - statefulsets
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - persistentvolumeclaims
    - persistentvolumes
    verbs:
    - list
    - watch
  - apiGroups:
    - admissionregistration.k8s.io
    resources:
    - mutatingwebhookconfigurations
    - validatingwebhookconfigurations
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - services
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - namespaces
    verbs:
    - list
    - watch
  - apiGroups:
    - events.k8s.io
    resources:
    - events
    verbs:
    - create
    - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: refit
    app.kubernetes.io/name: refit
    app.kubernetes.io/part-of: refit
    app.kubernetes.io/version: 0.1.0
  name: refit-upgrade
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: refit-upgrade}
subjects:
  - {kind: ServiceAccount, name: refit, namespace: "refit-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: refit
    app.kubernetes.io/name: refit
    app.kubernetes.io/part-of: refit
    app.kubernetes.io/version: 0.1.0
  name: refit-upgrade
  namespace: refit-system
rules:
  - apiGroups:
    - refit.dev
    resources:
    - clusterupgrades/finalizers
    - nodeupdates/finalizers
    verbs:
    - update
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - create
    - delete
    - deletecollection
  - apiGroups:
    - batch
    resources:
    - cronjobs
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - batch
    resources:
    - jobs
    verbs:
    - list
    - watch
    - create
    - delete
  - apiGroups:
    - coordination.k8s.io
    resources:
    - leases
    verbs:
    - get
    - create
    - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: refit
    app.kubernetes.io/name: refit
    app.kubernetes.io/part-of: refit
    app.kubernetes.io/version: 0.1.0
  name: refit-upgrade
  namespace: refit-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: refit-upgrade}
subjects:
  - {kind: ServiceAccount, name: refit, namespace: "refit-system"}
---
apiVersion: v1
kind: Service
metadata:
  name: refit-metrics
  namespace: "refit-system"
  labels:
    app.kubernetes.io/instance: refit
    app.kubernetes.io/name: refit
    app.kubernetes.io/part-of: refit
    app.kubernetes.io/version: 0.1.0
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: refit
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
  # A replica that is not ready has the most to tell.
  publishNotReadyAddresses: true
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: refit
  namespace: "refit-system"
  labels:
    app.kubernetes.io/name: refit
    app.kubernetes.io/instance: "refit"
    app.kubernetes.io/part-of: refit
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: refit
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: refit
        app.kubernetes.io/name: refit
        app.kubernetes.io/part-of: refit
        app.kubernetes.io/version: 0.1.0
        cluster.x-k8s.io/drain: skip
    spec:
      serviceAccountName: refit
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: refit
          image: "refit.test/refit:dev"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --agent-image=refit.test/refit:dev
            - --controllers=upgrade
            - --log-format=text
            - --namespace=refit-system
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: probes, containerPort: 8081}
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 20
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 20m
              memory: 64Mi
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: refit
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - effect: NoSchedule
        key: node-role.kubernetes.io/control-plane
        operator: Exists
      - effect: NoSchedule
        key: node.kubernetes.io/unschedulable
        operator: Exists
