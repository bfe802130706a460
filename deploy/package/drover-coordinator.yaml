name: drover-coordinator
description: |
  Drover's control plane
  Drover runs VMs on a fleet of KVM hosts, and live-migrates them between hosts with different CPUs.
arch: ${ARCH}
version: ${RELEASE}
version_schema: none
section: admin
maintainer: The Drover project
contents:
  - {src: drover-coordinator/usr, dst: /usr, type: tree}
  - {dst: /etc/drover, type: dir}
scripts: {postinstall: postinstall, preremove: preremove}
depends: [systemd, drover]
suggests: [fence-agents]
