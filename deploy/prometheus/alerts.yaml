# Alert rules for one cluster. docs/operations.md says how to scrape it, under the job "drover".
groups:
  - name: drover
    rules:
      - alert: DroverNoLeader
        expr: absent(drover_raft_is_leader == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No coordinator leads. Guests run on, but nothing is placed, moved or failed over.

      - alert: DroverCoordinatorUnhealthy
        expr: drover_raft_member_healthy == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} is down or behind. See drover member list."

      - alert: DroverElectionsFrequent
        expr: max(delta(drover_raft_term[15m])) > 4
        labels: {severity: warning}
        annotations:
          summary: The leader keeps changing. Check the coordinators' disks and network.

      - alert: DroverCommitsSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(drover_raft_commit_duration_seconds_bucket[10m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Writes take over half a second. Check the coordinators' disks.

      - alert: DroverNeedsAPerson
        expr: max by (reason) (drover_concerns{reason=~"Restoring|MigrationUnresolved|FenceFailed|VMConflict|VMPausedByIOError|PoolGone|PoolHung"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.reason }} will not settle by itself. See drover status."

      - alert: DroverGuestDidNotSurvive
        expr: max(drover_concerns{reason="PairClosed"}) > 0
        labels: {severity: critical}
        annotations:
          summary: A guest died of its migration, and such moves are barred. See drover get closedpairs -o wide.

      - alert: DroverDegraded
        expr: max by (reason) (drover_concerns{reason=~"HostNotReady|VMFailed|VMPending|VMUnresponsive|VMFrozen|VMCrashed|VMLeft|DrainBlocked|RehearsalFailed|StrayDomain|PoolNearlyFull|WatchdogUnusable"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.reason }} holds for {{ $value }}. See drover status."

      - alert: DroverBackupsAtRisk
        expr: max by (reason) (drover_concerns{reason=~"BackupOverdue|BackupDamaged"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.reason }} holds for {{ $value }}. See drover status and drover backup list."

      - alert: DroverLeftUnfinished
        expr: max by (reason) (drover_concerns{reason=~"DriveChanged|UpgradeIncomplete|MaintenanceUnfinished|VMLacksSecurityFix"}) > 0
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.reason }} has held for 12 hours. See drover status."

      - alert: DroverNotResilient
        expr: max(drover_concerns{reason="NotResilient"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The cluster could not restart all VMs of {{ $value }} hosts. See drover resilience."

      - alert: DroverVMsStranded
        expr: max(drover_concerns{reason="Stranded"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} VMs could migrate to no host. See drover mobility."

      - alert: DroverMigrationsFailing
        expr: sum(increase(drover_migrations_total{result="Failed"}[30m])) > 3
        labels: {severity: warning}
        annotations:
          summary: Migrations keep failing. See drover get migrations -o wide.

      - alert: DroverDowntimeHigh
        expr: histogram_quantile(0.9, sum by (le) (rate(drover_migration_downtime_seconds_bucket[1h]))) > 1
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of migrations pause their guests for more than a second.

      - alert: DroverCertificateEnding
        expr: (drover_certificate_expiry_timestamp_seconds > 0) - time() < 30 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.certificate }} certificate on {{ $labels.instance }} ends within 30 days."

      - alert: DroverAgentCutOff
        expr: drover_agent_connected == 0 or drover_agent_libvirt_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the leader or libvirt. Run drover-agent check there."

      - alert: DroverDaemonDown
        expr: up{job="drover"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
