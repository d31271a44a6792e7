{{- /* The rules of CAPZ's webhooks for scale-set pools, which go with its gate MachinePool. */ -}}
{{- if and (has "scale-set-pools" .Values.controllers) .Values.azure.admissionPolicy (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- range $resource, $policy := .Files.Get "files/capz-policy.yaml" | fromYaml }}
{{- $name := printf "%s-%s" (include "refit.clusterName" $) $resource }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "refit.labels" $ | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [infrastructure.cluster.x-k8s.io]
        apiVersions: [v1beta1]
        resources: [{{ $resource }}]
        operations: [CREATE, UPDATE]
  matchConditions:
    # Refit must be able to report on a bad spec, and to spell a provider ID as its Node does.
    - name: not-refit
      expression: request.userInfo.username != "system:serviceaccount:{{ $.Release.Namespace }}:{{ include "refit.name" $ }}"
    # An object from before this policy can still be labelled, moved and deleted.
    - name: spec-changes
      expression: has(object.spec) && (oldObject == null || oldObject.?spec != object.?spec)
  {{- toYaml $policy | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "refit.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
  {{- with $.Values.scope.namespace }}
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}
  {{- end }}
{{- end }}
{{- end }}
