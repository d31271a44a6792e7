# Helm values for running beside Karpenter. Refit reads the settings in Karpenter's Deployment.
controllers: [karpenter]
azure:
  workloadIdentity:
    enabled: true
    clientId: 11111111-1111-1111-1111-111111111111
    tenantId: 22222222-2222-2222-2222-222222222222
karpenter:
  namespace: kube-system
