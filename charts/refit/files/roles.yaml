# Written by `make generate`. Change the code, not this file.
aso-pools:
  cluster:
  - apiGroups:
    - cluster.x-k8s.io
    resources:
    - clusters
    verbs:
    - list
    - watch
  - apiGroups:
    - cluster.x-k8s.io
    resources:
    - machinepools
    verbs:
    - list
    - watch
    - patch
  - apiGroups:
    - apps
    resources:
    - deployments
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - secrets
    verbs:
    - list
    - watch
    - create
    - patch
  - apiGroups:
    - infrastructure.cluster.x-k8s.io
    resources:
    - azureasomanagedclusters
    - azureasomanagedcontrolplanes
    - azureasomanagedmachinepools
    verbs:
    - list
    - watch
    - patch
  - apiGroups:
    - infrastructure.cluster.x-k8s.io
    resources:
    - azureasomanagedclusters/status
    - azureasomanagedcontrolplanes/status
    - azureasomanagedmachinepools/status
    verbs:
    - patch
  - apiGroups:
    - infrastructure.cluster.x-k8s.io
    resources:
    - azureasomanagedclusters/finalizers
    - azureasomanagedcontrolplanes/finalizers
    - azureasomanagedmachinepools/finalizers
    verbs:
    - update
  - apiGroups:
    - resources.azure.com
    resources:
    - resourcegroups
    verbs:
    - list
    - watch
    - create
    - patch
    - delete
  - apiGroups:
    - containerservice.azure.com
    resources:
    - managedclusters
    - managedclustersagentpools
    verbs:
    - list
    - watch
    - create
    - patch
    - delete
  - apiGroups:
    - events.k8s.io
    resources:
    - events
    verbs:
    - create
    - patch
  namespace:
  - apiGroups:
    - coordination.k8s.io
    resources:
    - leases
    verbs:
    - get
    - create
    - update
cluster-api:
  cluster:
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
    - upgradepolicies
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - secrets
    verbs:
    - list
    - watch
  - apiGroups:
    - cluster.x-k8s.io
    resources:
    - clusters
    verbs:
    - list
    - watch
  - apiGroups:
    - cluster.x-k8s.io
    resources:
    - machinedrainrules
    verbs:
    - list
    - watch
  - apiGroups:
    - cluster.x-k8s.io
    resources:
    - machines
    verbs:
    - list
    - watch
    - patch
  - apiGroups:
    - events.k8s.io
    resources:
    - events
    verbs:
    - create
    - patch
  namespace:
  - apiGroups:
    - coordination.k8s.io
    resources:
    - leases
    verbs:
    - get
    - create
    - update
eks-anywhere:
  cluster:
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
    - upgradepolicies
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - secrets
    verbs:
    - list
    - watch
  - apiGroups:
    - cluster.x-k8s.io
    resources:
    - clusters
    verbs:
    - list
    - watch
  - apiGroups:
    - cluster.x-k8s.io
    resources:
    - machinedrainrules
    verbs:
    - list
    - watch
  - apiGroups:
    - cluster.x-k8s.io
    resources:
    - machines
    verbs:
    - list
    - watch
    - patch
  - apiGroups:
    - ""
    resourceNames:
    - in-place-upgrade
    resources:
    - configmaps
    verbs:
    - list
    - watch
  - apiGroups:
    - cluster.x-k8s.io
    resources:
    - machinedeployments
    - machinesets
    verbs:
    - list
    - watch
    - patch
  - apiGroups:
    - cluster.x-k8s.io
    resources:
    - machinehealthchecks
    verbs:
    - list
    - watch
    - patch
  - apiGroups:
    - controlplane.cluster.x-k8s.io
    resources:
    - kubeadmcontrolplanes
    verbs:
    - list
    - watch
    - patch
  - apiGroups:
    - bootstrap.cluster.x-k8s.io
    resources:
    - kubeadmconfigs
    verbs:
    - list
    - watch
    - patch
  - apiGroups:
    - bootstrap.cluster.x-k8s.io
    resources:
    - kubeadmconfigtemplates
    verbs:
    - list
    - watch
  - apiGroups:
    - infrastructure.cluster.x-k8s.io
    resources:
    - "*"
    verbs:
    - patch
  - apiGroups:
    - anywhere.eks.amazonaws.com
    resources:
    - machinedeploymentupgrades
    - controlplaneupgrades
    - nodeupgrades
    verbs:
    - list
    - watch
    - create
    - patch
    - delete
  - apiGroups:
    - anywhere.eks.amazonaws.com
    resources:
    - machinedeploymentupgrades/status
    - controlplaneupgrades/status
    - nodeupgrades/status
    verbs:
    - patch
  - apiGroups:
    - events.k8s.io
    resources:
    - events
    verbs:
    - create
    - patch
  namespace:
  - apiGroups:
    - coordination.k8s.io
    resources:
    - leases
    verbs:
    - get
    - create
    - update
karpenter:
  cluster:
  - apiGroups:
    - karpenter.sh
    resources:
    - nodeclaims
    verbs:
    - list
    - watch
    - patch
  - apiGroups:
    - karpenter.azure.com
    resources:
    - aksnodeclasses
    verbs:
    - list
    - watch
    - patch
  - apiGroups:
    - karpenter.azure.com
    resources:
    - aksnodeclasses/status
    verbs:
    - patch
  - apiGroups:
    - ""
    resourceNames:
    - upcoming-maintenance-window
    resources:
    - configmaps
    verbs:
    - list
    - watch
    - create
    - patch
    - delete
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - deployments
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
  namespace:
  - apiGroups:
    - coordination.k8s.io
    resources:
    - leases
    verbs:
    - get
    - create
    - update
scale-set-pools:
  cluster:
  - apiGroups:
    - cluster.x-k8s.io
    resources:
    - clusters
    verbs:
    - list
    - watch
  - apiGroups:
    - cluster.x-k8s.io
    resources:
    - machinepools
    verbs:
    - list
    - watch
    - patch
  - apiGroups:
    - apps
    resources:
    - deployments
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - secrets
    verbs:
    - list
    - watch
    - create
    - patch
  - apiGroups:
    - infrastructure.cluster.x-k8s.io
    resources:
    - azuremachinepools
    verbs:
    - list
    - watch
    - patch
  - apiGroups:
    - infrastructure.cluster.x-k8s.io
    resources:
    - azuremachinepoolmachines
    verbs:
    - list
    - watch
    - create
    - patch
    - delete
  - apiGroups:
    - infrastructure.cluster.x-k8s.io
    resources:
    - azuremachinepools/status
    - azuremachinepoolmachines/status
    verbs:
    - patch
  - apiGroups:
    - infrastructure.cluster.x-k8s.io
    resources:
    - azuremachinepools/finalizers
    verbs:
    - update
  - apiGroups:
    - infrastructure.cluster.x-k8s.io
    resources:
    - azureclusters
    - azuremanagedcontrolplanes
    - azureclusteridentities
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
    - cluster.x-k8s.io
    resources:
    - machines
    verbs:
    - list
    - watch
    - delete
  - apiGroups:
    - events.k8s.io
    resources:
    - events
    verbs:
    - create
    - patch
  namespace:
  - apiGroups:
    - coordination.k8s.io
    resources:
    - leases
    verbs:
    - get
    - create
    - update
upgrade:
  cluster:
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
  namespace:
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
