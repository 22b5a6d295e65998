# Prometheus rules for the jobs that docs/prometheus.md sets up. Congestion pages nobody: steering deals with it.
groups:
  - name: hopsteer
    rules:
      - alert: HopsteerLinkFaulty
        expr: hopsteer_link_faulty
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.link }} is {{ $labels.health }}; `hopsteer incidents` has the cause"
      - alert: HopsteerNicErrors
        # Counters name no link, but with no hop telemetry they are all that there is.
        expr: hopsteer_nic_symptoms{kind=~"nic_errors|nic_pausing"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} NICs have {{ $labels.kind }}; `hopsteer status` names them"
      - alert: HopsteerBreakerTripped
        expr: hopsteer_breaker_tripped == 1
        labels: {severity: critical}
        annotations:
          summary: Automatic isolation has stopped itself; `hopsteer status` says why
      - alert: HopsteerCoverageLow
        expr: hopsteer_coverage_ratio < 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Telemetry shows only {{ $value | humanizePercentage }} of busy QPs"
      - alert: HopsteerControllerDown
        expr: up{job="hopsteer-controller"} == 0 or time() - hopsteer_rollup_timestamp_seconds > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The controller does not answer, or its figures have stopped; agents go on steering
      - alert: HopsteerNoLeader
        expr: max(hopsteer_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Every controller stands by, probably for want of etcd; agents go on steering
      - alert: HopsteerStoreFailing
        expr: hopsteer_store_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The controller cannot write its state folder, and so refuses isolations
      - alert: HopsteerOutputDown
        expr: hopsteer_output_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The controller cannot write to {{ $labels.output }}"
      - alert: HopsteerAgentCutOff
        # When the controller is down, that is the one alert.
        expr: hopsteer_agent_controller_connected == 0 and on () up{job="hopsteer-controller"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent at {{ $labels.instance }} cannot reach the controller"
