# Upgrades this cluster, given a running operator. `kubectl explain clusterupgrade.spec` lists every field.
apiVersion: refit.dev/v1alpha1
kind: ClusterUpgrade
metadata:
  name: cluster
  namespace: refit-system
spec:
  version: v1.34.3
  maxUnavailable: 10%
  drain:
    timeout: 15m
    deleteEmptyDirData: true
