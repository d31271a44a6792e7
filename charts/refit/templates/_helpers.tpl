{{/* Short enough for every suffix to fit a Service's name. */}}
{{- define "refit.name" -}}
{{- ternary .Release.Name (printf "%s-refit" .Release.Name) (contains "refit" .Release.Name) | trunc 53 | trimSuffix "-" -}}
{{- end -}}

{{/* For objects outside any namespace, which releases of one name in two namespaces must not share. */}}
{{- define "refit.clusterName" -}}
{{- include "refit.name" . }}{{ if ne .Release.Namespace "refit-system" }}-{{ .Release.Namespace }}{{ end -}}
{{- end -}}

{{- define "refit.selector" -}}
app.kubernetes.io/name: {{ include "refit.name" . }}
{{- end -}}

{{- define "refit.labels" -}}
{{ include "refit.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/part-of: refit
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end -}}

{{- define "refit.image" -}}
{{- with .Values.image }}{{ .repository }}:{{ .tag }}{{ with .digest }}@{{ . }}{{ end }}{{ end -}}
{{- end -}}

{{/* Not empty if Refit serves Cluster API's hooks. */}}
{{- define "refit.hooks" -}}
{{- if and .Values.hooks.enabled (has "cluster-api" .Values.controllers) }}true{{ end -}}
{{- end -}}

{{- define "refit.args" -}}
{{- $flags := dict
  "controllers" (join "," .Values.controllers)
  "agent-image" (.Values.agentImage | default (include "refit.image" .))
  "namespace" .Release.Namespace
  "log-format" .Values.log.format
  "watch-namespace" .Values.scope.namespace
  "watch-filter" .Values.scope.filter
  "watch-selector" .Values.scope.selector
  "webhook-cert-dir" (and (include "refit.hooks" .) "/etc/refit/hooks")
  "prometheus-url" .Values.prometheus.url
  "prometheus-token-file" (and .Values.prometheus.tokenSecret "/etc/refit/prometheus/token")
  "karpenter-mode" (and (has "karpenter" .Values.controllers) .Values.karpenter.mode)
  "karpenter-namespace" (and (has "karpenter" .Values.controllers) .Values.karpenter.namespace)
-}}
{{- $args := list "run" -}}
{{- range $flag, $value := $flags -}}
{{- if $value }}{{ $args = append $args (printf "--%s=%s" $flag $value) }}{{ end -}}
{{- end -}}
{{- concat $args (.Values.extraArgs | default list) | toYaml -}}
{{- end -}}

{{/* Empty if there is no variable. */}}
{{- define "refit.env" -}}
{{- $lent := list -}}
{{- range $namespace, $ids := .Values.azure.asoIdentities }}{{ range $ids -}}
{{- $lent = append $lent (printf "%s=%s" $namespace .) -}}
{{- end }}{{ end -}}
{{- $own := dict "REFIT_LOG" .Values.log.level "REFIT_ASO_IDENTITIES" (join "," $lent) -}}
{{- with .Values.azure.workloadIdentity }}{{ if .enabled -}}
{{- $own = merge $own (dict
  "AZURE_CLIENT_ID" .clientId
  "AZURE_TENANT_ID" .tenantId
  "AZURE_FEDERATED_TOKEN_FILE" "/var/run/secrets/azure/tokens/azure-identity-token"
) -}}
{{- end }}{{ end -}}
{{- $variables := list -}}
{{- range $name, $value := mergeOverwrite $own (.Values.env | default dict) -}}
{{- if toString $value }}{{ $variables = append $variables (dict "name" $name "value" (toString $value)) }}{{ end -}}
{{- end -}}
{{- with $variables }}{{ toYaml . }}{{ end -}}
{{- end -}}

{{/* Each scope has its own Lease, so in a rolling update the old replicas and the new would both lead. */}}
{{- define "refit.refuseSecondLeader" -}}
{{- $spec := lookup "apps/v1" "Deployment" .Release.Namespace (include "refit.name" .) | dig "spec" dict -}}
{{- if and $spec.replicas .Values.replicas -}}
{{- $old := toJson (first $spec.template.spec.containers).args -}}
{{- $new := include "refit.args" . | fromYamlArray | toJson -}}
{{- $scope := "--watch-[^\"]*" -}}
{{- if ne (toJson (regexFindAll $scope $old -1)) (toJson (regexFindAll $scope $new -1)) -}}
{{- fail "the scope changes, and old and new replicas would both lead; upgrade with `--set replicas=0` first" -}}
{{- end -}}
{{- $pools := "--controllers=[^\"]*-pools" -}}
{{- $others := "--controllers=[^\"]*(cluster-api|eks-anywhere|karpenter)" -}}
{{- if and (contains "--watch-filter" $new) (regexMatch $others $old) (regexMatch $others $new) (ne (regexMatch $pools $old) (regexMatch $pools $new)) -}}
{{- fail "pools change what scope.filter divides (beside them, only pools), and old and new replicas would both lead; give pools a release of their own, or upgrade with `--set replicas=0` first" -}}
{{- end -}}
{{- end -}}
{{- end -}}
