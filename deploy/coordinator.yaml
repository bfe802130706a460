# An example of /etc/drover/coordinator.yaml, for the first of three coordinators.
# A relative path is relative to this file. docs/configuration.md lists every field.
tls:
  ca: pki/ca.pem
  cert: pki/coordinator.pem # its common name is this member's name
  key: pki/coordinator.key

api:
  advertise: 192.0.2.11

# The same on every member. Leave it out for a cluster of one.
initialMembers:
  - {name: c1, address: 192.0.2.11}
  - {name: c2, address: 192.0.2.12}
  - {name: c3, address: 192.0.2.13}
