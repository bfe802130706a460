version: "2"

run:
  timeout: 45m # CI runs it at the lowest priority, beside the tests

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/drover-kvm/drover]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - exhaustive
    - forbidigo
    - gocognit
    - gocritic
    - godox
    - importas
    - lll
    - misspell
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign

  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    exhaustive:
      default-signifies-exhaustive: true
    gocognit:
      min-complexity: 30
    lll:
      line-length: 140
    importas:
      # A variable is often called vm, host or job, so these packages are not.
      no-unaliased: true
      alias:
        - {pkg: github.com/drover-kvm/drover/coordinator/control/(vm|host|job), alias: "${1}ctl"}
    nolintlint:
      require-explanation: true
      require-specific: true
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$
          msg: a pure package is given the time
        - pattern: ^rand\.(N|Int.*|Uint.*|Float.*|Perm|Shuffle|Read|Text)$
          msg: a pure package is given a seed
        - pattern: ^uuid\.(New|NewString|NewRandom)$
          msg: a pure package is given a seed

    # Imports run from cmd through the packages that do I/O and the pure ones to pkg and proto.
    depguard:
      rules:
        agent:
          files: ["**/agent/**/*.go"]
          deny:
            - {pkg: github.com/drover-kvm/drover/coordinator, desc: agent and coordinator never import each other}
            - {pkg: github.com/drover-kvm/drover/integration, desc: the product does not depend on its lab}
        # Each part of the agent imports only those before it: storage, host, vm, migration, rehearsal, session, daemon, setup.
        agent-storage:
          files: ["**/agent/storage/**", "**/agent/backupfiles/*.go"]
          deny:
            - {pkg: github.com/drover-kvm/drover/agent/host, desc: host depends on storage}
            - {pkg: github.com/drover-kvm/drover/agent/vm, desc: vm depends on storage}
            - {pkg: github.com/drover-kvm/drover/agent/migration, desc: migration depends on storage}
            - {pkg: github.com/drover-kvm/drover/agent/rehearsal, desc: rehearsal depends on storage}
            - {pkg: github.com/drover-kvm/drover/agent/session, desc: session depends on storage}
            - {pkg: github.com/drover-kvm/drover/agent/daemon, desc: daemon depends on storage}
            - {pkg: github.com/drover-kvm/drover/agent/setup, desc: setup depends on storage}
        agent-host:
          files: ["**/agent/host/*.go"]
          deny:
            - {pkg: github.com/drover-kvm/drover/agent/vm, desc: vm depends on host}
            - {pkg: github.com/drover-kvm/drover/agent/migration, desc: migration depends on host}
            - {pkg: github.com/drover-kvm/drover/agent/rehearsal, desc: rehearsal depends on host}
            - {pkg: github.com/drover-kvm/drover/agent/session, desc: session depends on host}
            - {pkg: github.com/drover-kvm/drover/agent/daemon, desc: daemon depends on host}
            - {pkg: github.com/drover-kvm/drover/agent/setup, desc: setup depends on host}
        agent-vm:
          files: ["**/agent/vm/*.go"]
          deny:
            - {pkg: github.com/drover-kvm/drover/agent/migration, desc: migration depends on vm}
            - {pkg: github.com/drover-kvm/drover/agent/rehearsal, desc: rehearsal depends on vm}
            - {pkg: github.com/drover-kvm/drover/agent/session, desc: session depends on vm}
            - {pkg: github.com/drover-kvm/drover/agent/daemon, desc: daemon depends on vm}
            - {pkg: github.com/drover-kvm/drover/agent/setup, desc: setup depends on vm}
        agent-migration:
          files: ["**/agent/migration/*.go"]
          deny:
            - {pkg: github.com/drover-kvm/drover/agent/rehearsal, desc: rehearsal depends on migration}
            - {pkg: github.com/drover-kvm/drover/agent/session, desc: session depends on migration}
            - {pkg: github.com/drover-kvm/drover/agent/daemon, desc: daemon depends on migration}
            - {pkg: github.com/drover-kvm/drover/agent/setup, desc: setup depends on migration}
        agent-rehearsal:
          files: ["**/agent/rehearsal/*.go"]
          deny:
            - {pkg: github.com/drover-kvm/drover/agent/session, desc: session depends on rehearsal}
            - {pkg: github.com/drover-kvm/drover/agent/daemon, desc: daemon depends on rehearsal}
            - {pkg: github.com/drover-kvm/drover/agent/setup, desc: setup depends on rehearsal}
        agent-session:
          files: ["**/agent/session/*.go"]
          deny:
            - {pkg: github.com/drover-kvm/drover/agent/daemon, desc: daemon depends on session}
            - {pkg: github.com/drover-kvm/drover/agent/setup, desc: setup depends on session}
        agent-daemon:
          files: ["**/agent/daemon/*.go"]
          deny:
            - {pkg: github.com/drover-kvm/drover/agent/setup, desc: setup depends on daemon}
        coordinator:
          files: ["**/coordinator/**/*.go"]
          deny:
            - {pkg: github.com/drover-kvm/drover/agent, desc: agent and coordinator never import each other}
            - {pkg: github.com/drover-kvm/drover/integration, desc: the product does not depend on its lab}
        shared:
          files: ["**/pkg/**/*.go"]
          deny:
            - {pkg: github.com/drover-kvm/drover/agent, desc: pkg imports only pkg and proto}
            - {pkg: github.com/drover-kvm/drover/coordinator, desc: pkg imports only pkg and proto}
            - {pkg: github.com/drover-kvm/drover/integration, desc: pkg imports only pkg and proto}
        cli-commands:
          files: ["**/coordinator/cli/*/*.go"]
          deny:
            - {pkg: github.com/drover-kvm/drover/coordinator/cli/objects, desc: commands share code only through cli/env}
            - {pkg: github.com/drover-kvm/drover/coordinator/cli/vms, desc: commands share code only through cli/env}
            - {pkg: github.com/drover-kvm/drover/coordinator/cli/storage, desc: commands share code only through cli/env}
            - {pkg: github.com/drover-kvm/drover/coordinator/cli/hosts, desc: commands share code only through cli/env}
            - {pkg: github.com/drover-kvm/drover/coordinator/cli/plan, desc: commands share code only through cli/env}
            - {pkg: github.com/drover-kvm/drover/coordinator/cli/interop, desc: commands share code only through cli/env}
            - {pkg: github.com/drover-kvm/drover/coordinator/cli/admin, desc: commands share code only through cli/env}
        libvirt:
          files: [$all, "!**/agent/hypervisor/libvirt/*.go"]
          deny:
            - {pkg: github.com/digitalocean/go-libvirt, desc: only agent/hypervisor/libvirt speaks to libvirt}
        raft:
          files: [$all, "!**/coordinator/replica/*.go"]
          deny:
            - {pkg: github.com/hashicorp/raft, desc: only coordinator/replica speaks Raft}
        logging:
          files: [$all]
          deny:
            - {pkg: log$, desc: use hclog}
            - {pkg: log/slog, desc: use hclog}
        pure:
          files:
            - "**/pkg/cpu/*.go"
            - "**/pkg/hazard/*.go"
            - "**/pkg/trait/*.go"
            - "**/coordinator/state/*.go"
            - "**/coordinator/scheduler/**"
            - "**/coordinator/planner/**"
            - "**/coordinator/inventory/*.go"
            - "**/coordinator/tenancy/*.go"
            - "**/coordinator/pinning/*.go"
            - "**/coordinator/hardware/*.go"
            - "**/coordinator/control/**"
            - "**/agent/domain/*.go"
            - "**/agent/handover/*.go"
            - "**/agent/converge/*.go"
            - "**/agent/survival/judge.go"
            - "**/coordinator/query/*.go"
            - "**/coordinator/forecast/*.go"
            - "**/coordinator/usage/*.go"
            - "!$test"
          deny:
            - {pkg: os, desc: a pure package does no I/O}
            - {pkg: syscall, desc: a pure package does no I/O}
            - {pkg: context, desc: a pure package waits for nothing}
            - {pkg: net/http, desc: a pure package does no I/O}
            - {pkg: crypto/rand, desc: a pure package is given a seed}
            - {pkg: github.com/hashicorp/go-hclog, desc: a pure package does no I/O}
            - {pkg: google.golang.org/grpc, desc: a pure package does no I/O}
            - {pkg: github.com/drover-kvm/drover/pkg/client, desc: a pure package imports none that does I/O}
            - {pkg: github.com/drover-kvm/drover/pkg/service, desc: a pure package imports none that does I/O}
            - {pkg: github.com/drover-kvm/drover/coordinator/api, desc: a pure package imports none that does I/O}
            - {pkg: github.com/drover-kvm/drover/coordinator/cli, desc: a pure package imports none that does I/O}
            - {pkg: github.com/drover-kvm/drover/coordinator/daemon, desc: a pure package imports none that does I/O}
            - {pkg: github.com/drover-kvm/drover/coordinator/leader, desc: a pure package imports none that does I/O}
            - {pkg: github.com/drover-kvm/drover/coordinator/replica, desc: a pure package imports none that does I/O}
            - {pkg: github.com/drover-kvm/drover/agent/daemon, desc: a pure package imports none that does I/O}
            - {pkg: github.com/drover-kvm/drover/agent/host, desc: a pure package imports none that does I/O}
            - {pkg: github.com/drover-kvm/drover/agent/vm, desc: a pure package imports none that does I/O}
            - {pkg: github.com/drover-kvm/drover/agent/migration, desc: a pure package imports none that does I/O}
            - {pkg: github.com/drover-kvm/drover/agent/session, desc: a pure package imports none that does I/O}
            - {pkg: github.com/drover-kvm/drover/agent/setup, desc: a pure package imports none that does I/O}
            - {pkg: github.com/drover-kvm/drover/agent/wait, desc: a pure package imports none that does I/O}
            - {pkg: github.com/drover-kvm/drover/agent/journal, desc: a pure package imports none that does I/O}
            - {pkg: github.com/drover-kvm/drover/agent/storage, desc: a pure package imports none that does I/O}
            - {pkg: github.com/drover-kvm/drover/agent/hypervisor/libvirt, desc: a pure package imports none that does I/O}

  exclusions:
    rules:
      # The clock and global randomness are forbidden in the pure packages only.
      - linters: [forbidigo]
        path-except: ^(pkg/(cpu|hazard|trait)|coordinator/(state|scheduler|planner|inventory|tenancy|pinning|hardware|control|query|forecast|usage)(/.+)?|agent/(domain|handover|converge))/[^/]+\.go$
