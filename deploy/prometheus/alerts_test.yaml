# For promtool test rules.
rule_files: [alerts.yaml]
tests:
  - name: a leader is lost after five minutes
    interval: 1m
    input_series:
      - {series: 'drover_raft_is_leader{instance="c1"}', values: 1x4 0x10}
      - {series: 'drover_raft_is_leader{instance="c2"}', values: 0x15}
    alert_rule_test:
      - {alertname: DroverNoLeader, eval_time: 5m}
      - alertname: DroverNoLeader
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No coordinator leads. Guests run on, but nothing is placed, moved or failed over."}

  - name: a concern outlasts a change of leader
    interval: 1m
    input_series:
      - {series: 'drover_concerns{instance="c1",reason="MigrationUnresolved"}', values: 1 1 stale}
      - {series: 'drover_concerns{instance="c2",reason="MigrationUnresolved"}', values: _ _ 1x5}
      - {series: 'drover_concerns{instance="c2",reason="FenceFailed"}', values: _ _ 0x5}
    alert_rule_test:
      - alertname: DroverNeedsAPerson
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, reason: MigrationUnresolved}
            exp_annotations: {summary: MigrationUnresolved will not settle by itself. See drover status.}

  - name: only a certificate that exists and ends soon
    interval: 1m
    input_series:
      - {series: 'drover_certificate_expiry_timestamp_seconds{instance="h1",certificate="host"}', values: 864000x70}
      - {series: 'drover_certificate_expiry_timestamp_seconds{instance="h1",certificate="qemu"}', values: 0x70}
      - {series: 'drover_certificate_expiry_timestamp_seconds{instance="h2",certificate="host"}', values: 8640000x70}
    alert_rule_test:
      - alertname: DroverCertificateEnding
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, instance: h1, certificate: host}
            exp_annotations: {summary: The host certificate on h1 ends within 30 days.}

  - name: a guest that an I/O error has paused, and not one that a person has
    interval: 1m
    input_series:
      - {series: 'drover_concerns{instance="c1",reason="VMPausedByIOError"}', values: 1x5}
      - {series: 'drover_concerns{instance="c1",reason="VMPaused"}', values: 1x5}
    alert_rule_test:
      - alertname: DroverNeedsAPerson
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, reason: VMPausedByIOError}
            exp_annotations: {summary: VMPausedByIOError will not settle by itself. See drover status.}

  - name: a guest that did not survive, at once
    interval: 1m
    input_series:
      - {series: 'drover_concerns{instance="c1",reason="PairClosed"}', values: 0 1}
    alert_rule_test:
      - {alertname: DroverGuestDidNotSurvive, eval_time: 0m}
      - alertname: DroverGuestDidNotSurvive
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "A guest died of its migration, and such moves are barred. See drover get closedpairs -o wide."}

  - name: backups that are overdue, and later one that is damaged
    interval: 1m
    input_series:
      - {series: 'drover_concerns{instance="c1",reason="BackupOverdue"}', values: 2x7 0x10}
      - {series: 'drover_concerns{instance="c1",reason="BackupDamaged"}', values: 0x7 1x10}
    alert_rule_test:
      - {alertname: DroverBackupsAtRisk, eval_time: 4m}
      - alertname: DroverBackupsAtRisk
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, reason: BackupOverdue}
            exp_annotations: {summary: BackupOverdue holds for 2. See drover status and drover backup list.}
      - alertname: DroverBackupsAtRisk
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, reason: BackupDamaged}
            exp_annotations: {summary: BackupDamaged holds for 1. See drover status and drover backup list.}
