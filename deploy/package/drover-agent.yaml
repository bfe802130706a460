name: drover-agent
description: |
  Drover's agent, for each KVM host
  Drover runs VMs on a fleet of KVM hosts, and live-migrates them between hosts with different CPUs.
arch: ${ARCH}
version: ${RELEASE}
version_schema: none
section: admin
maintainer: The Drover project
contents:
  - {src: drover-agent/usr, dst: /usr, type: tree}
  - {dst: /etc/drover, type: dir}
  - {dst: /etc/pki/qemu, type: dir}
scripts: {postinstall: postinstall, preremove: preremove}
overrides:
  deb:
    depends: [systemd, libvirt-daemon-system, qemu-utils, "${QEMU}"]
    recommends: ["${FIRMWARE}", swtpm, swtpm-tools]
  rpm:
    depends: [systemd, libvirt-daemon-kvm, qemu-img]
