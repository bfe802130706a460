name: drover
description: |
  The drover command
  Drover runs VMs on a fleet of KVM hosts, and live-migrates them between hosts with different CPUs.
arch: ${ARCH}
version: ${RELEASE}
version_schema: none
section: admin
maintainer: The Drover project
contents:
  - {src: drover/usr, dst: /usr, type: tree}
