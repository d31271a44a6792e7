# Rules for Cluster API's machines in this namespace. It starts nothing by itself.
apiVersion: refit.dev/v1alpha1
kind: UpgradePolicy
metadata:
  name: site
  namespace: default
spec:
  source: https://mirror.example.com/kubernetes/release
  maxUnavailable: 2
  drain:
    timeout: 15m
    deleteEmptyDirData: true
