# An example of /etc/drover/agent.yaml.
# A relative path is relative to this file. docs/configuration.md lists every field.
tls:
  ca: pki/ca.pem
  cert: pki/host.pem # its common name is this host's name
  key: pki/host.key

coordinators: [192.0.2.11, 192.0.2.12, 192.0.2.13]

peer:
  advertise: 192.0.2.101

pools:
  - {name: shared, path: /srv/drover/shared, shared: true} # such as an NFS mount
  - {name: local, path: /var/lib/libvirt/images}
  # - {name: san, luns: ["6001405a1b2c3d4e*"]} # the WWNs of block devices that VMs may have

networks:
  - {name: lan, bridge: br0}

# dedicatedCPUs: 4-15 # for guests with cpu.dedicated; the others then run on the remaining CPUs
# pciDevices: ["10de:20b5"] # the devices that VMs may ask for by vendor and device

# Failover without a BMC. While it runs highly available VMs, the host then resets if it has no quorum of coordinators for 30 s.
# watchdog: {device: /dev/watchdog0}
