# Helm values for CAPZ's pools. Refit writes nothing until CAPZ's gates MachinePool and ASOAPI are off.
controllers: [aso-pools, scale-set-pools]
azure:
  workloadIdentity:
    enabled: true
rbac:
  # Only if your clusters embed more of ASO's kinds than resource groups, managed clusters and agent pools.
  extraRules:
    - apiGroups: [network.azure.com]
      resources: [virtualnetworks, virtualnetworkssubnets]
      verbs: [list, watch, create, patch, delete]
