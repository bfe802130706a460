package convert

import (
	"cmp"
	"path"
	"slices"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (m *machine) interfaces() {
	devices, networks := m.domain.get("devices"), m.instance.get("networks").items()
	given := devices.get("interfaces").items()
	// KubeVirt connects a VM that says nothing of networks to the pod network.
	if devices.get("autoattachPodInterface").boolOr(true) && len(given)+len(networks) == 0 {
		m.spec.Interfaces = []*droverv1.Interface{{Network: m.podNetwork(), Model: m.interfaceModel(value{})}}
	}
	for _, nic := range given {
		name := nic.get("name").text()
		i := slices.IndexFunc(networks, func(network value) bool { return network.get("name").peek() == name })
		switch {
		case i < 0:
			nic.leaveOut("no network has the name %q", name)
		case nic.get("state").peek() == "absent":
			nic.leaveOut("it has been unplugged")
			networks[i].leaveOut("its interface has been unplugged")
		default:
			m.addInterface(nic, networks[i])
		}
	}
}

func (m *machine) addInterface(nic, network value) {
	network.get("name").use()
	converted := &droverv1.Interface{Mac: nic.get("macAddress").text(), Model: m.interfaceModel(nic.get("model"))}
	if multus := network.get("multus", "networkName"); multus.given() {
		// The name may have a namespace before it.
		short := path.Base(multus.text())
		converted.Network = cmp.Or(m.Networks[multus.text()], m.Networks[short])
		if converted.GetNetwork() == "" {
			converted.Network = short
			multus.note("%s becomes the network %s; --network %[2]s=NETWORK chooses another", multus.path, short)
		}
	} else {
		network.get("pod").present()
		converted.Network = m.podNetwork()
	}
	nic.get("bridge").present()
	for _, binding := range []string{"masquerade", "slirp", "passt", "sriov", "macvtap", "binding"} {
		nic.get(binding).leaveOut("the interface is on a bridge of its host, and the guest gets its address from that network")
	}
	m.spec.Interfaces = append(m.spec.Interfaces, converted)
	m.bootsFrom(nic.get("bootOrder").count(), droverv1.BootDevice_BOOT_DEVICE_NETWORK)
}

func (m *machine) podNetwork() string {
	if network := m.Networks[""]; network != "" {
		return network
	}
	m.instance.note("the pod network becomes the network %s; --network chooses another", DefaultNetwork)
	return DefaultNetwork
}

func (m *machine) interfaceModel(model value) droverv1.InterfaceModel {
	model = model.or(m.preference.get("devices", "preferredInterfaceModel"))
	switch model.text() {
	case "", "virtio":
		return droverv1.InterfaceModel_INTERFACE_MODEL_UNSPECIFIED
	case "e1000e":
	default:
		model.leaveOut("Drover has no %s, so the guest gets an e1000e, which also needs no virtio driver", model.text())
	}
	return droverv1.InterfaceModel_INTERFACE_MODEL_E1000E
}
