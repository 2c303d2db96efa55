{{- $monitoring := include "vllm-fleet.monitoring" . | fromYaml }}
{{- if $monitoring.rules.enabled }}
{{- $hasWebhook := (include "vllm-fleet.webhook" . | fromYaml).enabled }}
{{- $text := .Files.Get "monitoring/alerts.yaml" | replace `job="vllm-fleet-` (printf `job="%s-` $monitoring.job) }}
{{- $groups := list }}
{{- $unknown := $monitoring.rules.disabled }}
{{- range $group := (fromYaml $text).groups }}
{{- $rules := list }}
{{- range $rule := $group.rules }}
{{- $unknown = without $unknown $rule.alert }}
{{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" $monitoring.rules.docsUrl (lower $rule.alert)) }}
{{- if not (has $rule.alert $monitoring.rules.disabled) }}
{{- $rules = append $rules $rule }}
{{- end }}
{{- end }}
{{- if and $rules (or $hasWebhook (ne $group.name "vllm-fleet-webhook")) }}
{{- $groups = append $groups (dict "name" $group.name "rules" $rules) }}
{{- end }}
{{- end }}
{{- with $unknown }}
{{- fail (printf "monitoring.rules.disabled names no alert of this chart: %s." (join ", " .)) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "vllm-fleet.monitoringMetadata" (dict "root" . "suffix" "alerts" "labels" $monitoring.labels) | nindent 2 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
