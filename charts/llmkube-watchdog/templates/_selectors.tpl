{{/*
metalAgent.manage as CEL: " || (...)" for each selector, over `variables.labels`.
The agent reads the same syntax in agent/declared/selectors.py.
*/}}
{{- define "watchdog.selected" -}}
{{- $selectors := .Values.metalAgent.manage | default list }}
{{- range (kindIs "string" $selectors | ternary (list $selectors) $selectors) }}
{{- $terms := list }}
{{- /* A comma inside brackets is between values, and any other between terms. */}}
{{- range regexFindAll `(?:[^,(]|\([^)]*\)?)*,?` (print . ",") -1 }}
{{- $terms = append $terms (include "watchdog.term" (trimSuffix "," . | trim)) }}
{{- end }} || ({{ join " && " $terms }})
{{- end }}
{{- end }}

{{/* One term. Nothing reaches the CEL but what these patterns allow, and they allow no quote. */}}
{{- define "watchdog.term" -}}
{{- $name := `[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?` }}
{{- $key := printf `(?:[a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?/)?%s` $name }}
{{- $value := printf `\s*(?:%s\s*)?` $name }}
{{- $found := regexFind `[-\w./]+` . }}
{{- $has := printf "'%s' in variables.labels" $found }}
{{- $label := printf "variables.labels['%s']" $found }}
{{- $values := regexReplaceAll `^[^=(<>]*[=(<>]+|[\s)]` . "" | splitList "," | join "', '" }}
{{- $among := printf "(%s && %s in ['%s'])" $has $label $values }}
{{- if regexMatch (printf `^%s$` $key) . }}{{ $has }}
{{- else if regexMatch (printf `^!\s*%s$` $key) . }}!({{ $has }})
{{- else if regexMatch (printf `^%s(\s*==?%s|\s+(?i:in)\s*\(%s(,%s)*\))$` $key $value $value $value) . }}{{ $among }}
{{- else if regexMatch (printf `^%s(\s*!=%s|\s+(?i:notin)\s*\(%s(,%s)*\))$` $key $value $value $value) . }}!{{ $among }}
{{- else if regexMatch (printf `^%s\s*[<>]\s*\d{1,18}$` $key) . -}}
({{ $has }} && {{ $label }}.matches('^[0-9]{1,18}$') && int({{ $label }}) {{ regexFind "[<>]" . }} int('{{ $values }}'))
{{- else }}
{{- fail (printf "metalAgent.manage: %q is not a label selector such as app=chat, 'tier in (a,b)', gpu or '!canary'" .) }}
{{- end }}
{{- end }}
