# Takes ASO-managed clusters away from CAPZ, for Refit to run. docs/scale-set-pools.md shows how clusterctl keeps it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  # The last value of a gate wins.
  - target: {kind: Deployment, name: capz-controller-manager}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --feature-gates=ASOAPI=false}
  # With the gate off, these would refuse every write.
  - patch: |
      apiVersion: admissionregistration.k8s.io/v1
      kind: ValidatingWebhookConfiguration
      metadata: {name: capz-validating-webhook-configuration}
      webhooks:
        - {name: validation.azureasomanagedcluster.infrastructure.cluster.x-k8s.io, $patch: delete}
        - {name: validation.azureasomanagedcontrolplane.infrastructure.cluster.x-k8s.io, $patch: delete}
        - {name: validation.azureasomanagedmachinepool.infrastructure.cluster.x-k8s.io, $patch: delete}
