# Takes scale-set pools away from CAPZ, for Refit to run. docs/scale-set-pools.md shows how clusterctl keeps it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  # The last value of a gate wins.
  - target: {kind: Deployment, name: capz-controller-manager}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --feature-gates=MachinePool=false}
  # With the gate off, these would refuse every write.
  - patch: |
      apiVersion: admissionregistration.k8s.io/v1
      kind: MutatingWebhookConfiguration
      metadata: {name: capz-mutating-webhook-configuration}
      webhooks:
        - {name: default.azuremachinepool.infrastructure.cluster.x-k8s.io, $patch: delete}
  - patch: |
      apiVersion: admissionregistration.k8s.io/v1
      kind: ValidatingWebhookConfiguration
      metadata: {name: capz-validating-webhook-configuration}
      webhooks:
        - {name: validation.azuremachinepool.infrastructure.cluster.x-k8s.io, $patch: delete}
        - {name: azuremachinepoolmachine.kb.io, $patch: delete}
