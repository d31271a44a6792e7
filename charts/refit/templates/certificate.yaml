{{- if include "refit.hooks" . -}}
{{- $name := include "refit.name" . -}}
{{- $secret := printf "%s-hooks" $name -}}
{{- $host := printf "%s.%s.svc" $secret .Release.Namespace -}}
{{- if eq .Values.hooks.certificate "self-made" -}}
{{- $data := lookup "v1" "Secret" .Release.Namespace $secret | dig "data" dict -}}
{{- if not $data -}}
{{- $authority := genCA "Refit's hooks" 3650 -}}
{{- $server := genSignedCert $secret nil (list $host) 3650 $authority -}}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $server.Cert) "tls.key" (b64enc $server.Key) -}}
{{- end -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "refit.labels" . | nindent 4 }}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}
{{- else -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $secret }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "refit.labels" . | nindent 4 }}
spec:
  secretName: {{ $secret }}
  secretTemplate:
    labels: {app.kubernetes.io/part-of: refit}
  dnsNames: [{{ $host }}]
  issuerRef: {{- .Values.hooks.issuerRef | default (dict "name" $name) | toYaml | nindent 4 }}
{{- if not .Values.hooks.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "refit.labels" . | nindent 4 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
{{- end }}
