# Alerts for hutch, which is to be scraped as the job "hutch". The thresholds are a start: fit them to your load.
groups:
  - name: hutch
    rules:
      - alert: HutchDown
        expr: up{job="hutch"} == 0 or absent(up{job="hutch"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: hutch does not answer. Its sandboxes run on, with no network and no deadlines.

      - alert: HutchOperationsFail
        expr: |
          sum by (instance, action) (increase(hutch_operations_total{outcome="failed"}[10m])) >= 3
          and
          sum by (instance, action) (rate(hutch_operations_total{outcome="failed"}[10m]))
            / sum by (instance, action) (rate(hutch_operations_total[10m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of {{ $labels.action }} operations fail. The log says why, under "an operation failed".

      - alert: HutchInternalErrors
        expr: increase(hutch_request_errors_total{class="internal"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Requests have failed inside hutch. The log says why, under "a request failed".

      - alert: HutchCreatesSlow
        expr: histogram_quantile(0.95, sum by (instance, le) (rate(hutch_create_seconds_bucket{source!="snapshot"}[10m]))) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One create in twenty takes over {{ $value | humanizeDuration }}. hutch_create_stage_seconds says where.

      - alert: HutchMemoryFull
        expr: hutch_admission_waiting > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Creates and wakes wait for memory. Suspend idle sandboxes sooner, or add memory.

      - alert: HutchOutOfRoom
        expr: increase(hutch_request_errors_total{class="exhausted"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Requests keep being refused for lack of room. Run hutch status.

      - alert: HutchDiskLow
        expr: hutch_disk_free_bytes / hutch_disk_size_bytes < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Only {{ $value | humanizePercentage }} of the data folder's disk is free. Delete sandboxes, snapshots or templates.

      - alert: HutchDescriptorsLow
        expr: process_open_fds{job="hutch"} / process_max_fds{job="hutch"} > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The server has used {{ $value | humanizePercentage }} of its descriptors. Raise LimitNOFILE.

      - alert: HutchRuntimeCrashes
        expr: increase(hutch_sandbox_endings_total{cause="runtime_crashed"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A sandbox's runtime has crashed, which a guest should not be able to cause. The log names the sandbox.

      - alert: HutchWithoutIsolation
        expr: hutch_runtime_sandboxes{isolation="emulated-vm"} > 0
        labels: {severity: critical}
        annotations:
          summary: Sandboxes run under emulation, which is not a security boundary. See --require-isolation.

      - alert: HutchHostWarnings
        expr: hutch_host_warnings > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The host falls short of what hutch needs. hutch status has the fix.

      - alert: HutchGuestsTryPrivateAddresses
        expr: increase(hutch_egress_denials_total{reason="closed_range"}[10m]) > 20
        labels: {severity: info}
        annotations:
          summary: Guests keep being denied the host's own, private or reserved addresses. The audit record says which.
