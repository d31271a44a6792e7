{{- $name := include "refit.name" . -}}
{{- $roles := .Files.Get "files/roles.yaml" | fromYaml -}}
{{- $wanted := .Values.controllers -}}
{{- with .Values.rbac.extraRules -}}
{{- $_ := set $roles "extra" (dict "cluster" .) -}}
{{- $wanted = append $wanted "extra" -}}
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "refit.labels" . | nindent 4 }}
{{- range $role := $wanted }}
{{- range $reach, $rules := get $roles $role }}
{{- if $rules }}
{{- $local := eq $reach "namespace" }}
{{- $kind := ternary "Role" "ClusterRole" $local }}
{{- $metadata := dict "labels" (include "refit.labels" $ | fromYaml) }}
{{- $_ := set $metadata "name" (printf "%s-%s" (ternary $name (include "refit.clusterName" $) $local) $role) }}
{{- if $local }}{{ $_ := set $metadata "namespace" $.Release.Namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end }}
