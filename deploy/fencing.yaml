# An example of /etc/drover/fencing.yaml, the same on every coordinator and readable by that alone.
# Name it as fencingFile in coordinator.yaml. docs/reliability.md says how it is used.
devices:
  - agent: fence_ipmilan
    options: {username: drover, password: "change me", lanplus: 1}
    hosts:
      - {name: h1, options: {ip: 192.0.2.201}}
      - {name: h2, options: {ip: 192.0.2.202}}

  - agent: fence_redfish
    options: {username: drover, password: "change me"}
    hosts:
      - {name: h3, options: {ip: 192.0.2.203, systems_uri: /redfish/v1/Systems/1}}
