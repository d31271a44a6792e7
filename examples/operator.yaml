# The operator with the three upgrade triggers. Put in your own image, twice, and install `refit crds` first.
# Whoever may write to this namespace has root on every node.
apiVersion: v1
kind: Namespace
metadata:
  name: refit-system
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: refit, namespace: refit-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: refit}
rules:
  # Every trigger
  - {apiGroups: [refit.dev], resources: [nodeupdates], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [refit.dev], resources: [nodeupdates/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  # upgrade
  - {apiGroups: [refit.dev], resources: [clusterupgrades], verbs: [list, watch]}
  - {apiGroups: [refit.dev], resources: [clusterupgrades/status], verbs: [patch]}
  - {apiGroups: [refit.dev], resources: [clusterupgrades/finalizers, nodeupdates/finalizers], verbs: [update]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  # cluster-api and eks-anywhere. Refit asks only for the Secrets named CLUSTER-kubeconfig.
  - {apiGroups: [refit.dev], resources: [upgradepolicies], verbs: [list, watch]}
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
  - {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [list, watch]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [list, watch, patch]}
  # eks-anywhere
  - {apiGroups: [""], resources: [configmaps], resourceNames: [in-place-upgrade], verbs: [list, watch]}
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments, machinesets, machinehealthchecks]
    verbs: [list, watch, patch]
  - {apiGroups: [controlplane.cluster.x-k8s.io], resources: [kubeadmcontrolplanes], verbs: [list, watch, patch]}
  - {apiGroups: [bootstrap.cluster.x-k8s.io], resources: [kubeadmconfigs], verbs: [list, watch, patch]}
  - {apiGroups: [bootstrap.cluster.x-k8s.io], resources: [kubeadmconfigtemplates], verbs: [list, watch]}
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: ["*"], verbs: [patch]}
  - apiGroups: [anywhere.eks.amazonaws.com]
    resources: [machinedeploymentupgrades, controlplaneupgrades, nodeupgrades]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [anywhere.eks.amazonaws.com]
    resources: [machinedeploymentupgrades/status, controlplaneupgrades/status, nodeupgrades/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: refit}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: refit}
subjects: [{kind: ServiceAccount, name: refit, namespace: refit-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: refit, namespace: refit-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: refit, namespace: refit-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: refit}
subjects: [{kind: ServiceAccount, name: refit, namespace: refit-system}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: refit, namespace: refit-system}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: refit}
  template:
    metadata:
      labels: {app.kubernetes.io/name: refit}
    spec:
      serviceAccountName: refit
      # It must be able to come back when it drains the last node that could hold it.
      tolerations:
        - {key: node.kubernetes.io/unschedulable, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      containers:
        - name: refit
          image: registry.example.com/refit:0.1.0
          args:
            - run
            - --controllers=upgrade,cluster-api,eks-anywhere
            - --agent-image=registry.example.com/refit:0.1.0
            # With examples/cluster-api-hooks.yaml:
            # - --webhook-cert-dir=/certificates
          readinessProbe:
            httpGet: {path: /readyz, port: 8081}
          livenessProbe:
            httpGet: {path: /healthz, port: 8081}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: certificates, mountPath: /certificates, readOnly: true}
      volumes:
        - name: certificates
          secret: {secretName: refit-hooks, optional: true}
