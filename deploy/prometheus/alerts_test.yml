# promtool test rules alerts_test.yml
#
# The instance "ill" has each fault. The instance "well" comes close to each, and must raise nothing.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: each fault raises its alert, and what only comes close raises none
    interval: 1m
    input_series:
      - {series: 'up{job="hutch", instance="ill"}', values: '1x30 0x10'}
      - {series: 'up{job="hutch", instance="well"}', values: '1x39 0'}
      - {series: 'hutch_operations_total{instance="ill", action="create", outcome="failed"}', values: '0+1x40'}
      - {series: 'hutch_operations_total{instance="ill", action="create", outcome="succeeded"}', values: '0+10x40'}
      - {series: 'hutch_operations_total{instance="well", action="create", outcome="failed"}', values: '0+1x40'}
      - {series: 'hutch_operations_total{instance="well", action="create", outcome="succeeded"}', values: '0+30x40'}
      - {series: 'hutch_operations_total{instance="well", action="wake", outcome="rejected"}', values: '0+30x40'}
      - {series: 'hutch_operations_total{instance="well", action="pause", outcome="failed"}', values: '0x32 1x7'}
      - {series: 'hutch_request_errors_total{instance="ill", class="internal"}', values: '0x38 1 1'}
      - {series: 'hutch_request_errors_total{instance="well", class="internal"}', values: '0 1x39'}
      - {series: 'hutch_request_errors_total{instance="well", class="invalid"}', values: '0+9x40'}
      - {series: 'hutch_request_errors_total{instance="ill", class="exhausted"}', values: '0+1x40'}
      - {series: 'hutch_request_errors_total{instance="well", class="exhausted"}', values: '0x35 50x4'}
      - {series: 'hutch_create_seconds_bucket{instance="ill", source="template", le="2.5"}', values: '0+90x40'}
      - {series: 'hutch_create_seconds_bucket{instance="ill", source="template", le="5"}', values: '0+100x40'}
      - {series: 'hutch_create_seconds_bucket{instance="ill", source="template", le="+Inf"}', values: '0+100x40'}
      - {series: 'hutch_create_seconds_bucket{instance="well", source="pool", le="2.5"}', values: '0+97x40'}
      - {series: 'hutch_create_seconds_bucket{instance="well", source="pool", le="5"}', values: '0+100x40'}
      - {series: 'hutch_create_seconds_bucket{instance="well", source="pool", le="+Inf"}', values: '0+100x40'}
      - {series: 'hutch_admission_waiting{instance="ill"}', values: '0x30 3x9'}
      - {series: 'hutch_admission_waiting{instance="well"}', values: '0x37 90x2'}
      - {series: 'hutch_disk_size_bytes{instance="ill"}', values: '100x40'}
      - {series: 'hutch_disk_free_bytes{instance="ill"}', values: '9x40'}
      - {series: 'hutch_disk_size_bytes{instance="well"}', values: '100x40'}
      - {series: 'hutch_disk_free_bytes{instance="well"}', values: '11x40'}
      - {series: 'process_max_fds{job="hutch", instance="ill"}', values: '100x40'}
      - {series: 'process_open_fds{job="hutch", instance="ill"}', values: '81x40'}
      - {series: 'process_max_fds{job="another", instance="well"}', values: '100x40'}
      - {series: 'process_open_fds{job="another", instance="well"}', values: '99x40'}
      - {series: 'hutch_sandbox_endings_total{instance="ill", cause="runtime_crashed"}', values: '0x20 1x19'}
      - {series: 'hutch_sandbox_endings_total{instance="well", cause="guest_panic"}', values: '0+1x40'}
      - {series: 'hutch_runtime_sandboxes{instance="ill", isolation="emulated-vm"}', values: '1x40'}
      - {series: 'hutch_runtime_sandboxes{instance="well", isolation="emulated-vm"}', values: '0x40'}
      - {series: 'hutch_runtime_sandboxes{instance="well", isolation="vm"}', values: '9x40'}
      - {series: 'hutch_host_warnings{instance="ill"}', values: '1x40'}
      - {series: 'hutch_host_warnings{instance="well"}', values: '0x20 1x19'}
      - {series: 'hutch_egress_denials_total{instance="ill", reason="closed_range"}', values: '0+3x40'}
      - {series: 'hutch_egress_denials_total{instance="well", reason="closed_range"}', values: '0+1x40'}
      - {series: 'hutch_egress_denials_total{instance="well", reason="not_allowed"}', values: '0+99x40'}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="HutchDown", instance="ill"}', value: 1}
          - {labels: '{alertname="HutchOperationsFail", instance="ill"}', value: 1}
          - {labels: '{alertname="HutchInternalErrors", instance="ill"}', value: 1}
          - {labels: '{alertname="HutchCreatesSlow", instance="ill"}', value: 1}
          - {labels: '{alertname="HutchMemoryFull", instance="ill"}', value: 1}
          - {labels: '{alertname="HutchOutOfRoom", instance="ill"}', value: 1}
          - {labels: '{alertname="HutchDiskLow", instance="ill"}', value: 1}
          - {labels: '{alertname="HutchDescriptorsLow", instance="ill"}', value: 1}
          - {labels: '{alertname="HutchRuntimeCrashes", instance="ill"}', value: 1}
          - {labels: '{alertname="HutchWithoutIsolation", instance="ill"}', value: 1}
          - {labels: '{alertname="HutchHostWarnings", instance="ill"}', value: 1}
          - {labels: '{alertname="HutchGuestsTryPrivateAddresses", instance="ill"}', value: 1}
    alert_rule_test:
      - alertname: HutchDiskLow
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning}
            exp_annotations:
              summary: Only 9% of the data folder's disk is free. Delete sandboxes, snapshots or templates.

  - name: a job that is not scraped at all is down
    interval: 1m
    input_series:
      - {series: 'up{job="another", instance="well"}', values: '1x5'}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="HutchDown", job="hutch"}', value: 1}
