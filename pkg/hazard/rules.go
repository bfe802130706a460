package hazard

import droverv1 "github.com/drover-kvm/drover/proto/drover/v1"

// The rules that other packages act on.
const (
	// Files is the rule that a target needs its own copies of what the guest reads.
	Files Name = "files"
	// PostCopyResume is the rule about targets that cannot go on with a post-copy whose link has broken.
	PostCopyResume Name = "post-copy-resume"
)

// rule is a row of the table. It has either check, or else checkSettings and drop.
type rule struct {
	name   Name
	effect Effect
	// atBoot is set if it also judges the host that a guest boots on.
	atBoot                    bool
	condition, remedy, source string

	check         func(*Move) result
	checkSettings func(*Move, *droverv1.MigrationSettings) result
	// drop changes the settings so that the hazard is gone, and says how.
	drop func(*droverv1.MigrationSettings) string
}

var rules = []rule{
	{
		name: "cpu-feature-names", effect: Refuse, check: checkFeatureNames,
		condition: "The guest's definition names a CPU feature, even to turn it off, that the target's libvirt does not know. The move fails.",
		remedy:    "upgrade libvirt there, or restart the VM with cpu.mode baseline",
		source:    "libvirt's virCPUValidateFeatures; seen between Debian 13 and 12",
	},
	{
		name: "passthrough-features", effect: Refuse, check: checkPassthroughFeatures,
		condition: "A host-passthrough guest has a feature that the target's libvirt cannot name, and its QEMU is older. " +
			"The guest may lose it, and crash.",
		remedy: "upgrade libvirt and QEMU there, or restart the VM with cpu.mode baseline",
		source: "libvirt's CPU map, which follows QEMU's; libvirt checks no feature of such a guest",
	},
	{
		name: "mtu", effect: Refuse, check: checkMTU,
		condition: "A network of the guest's has a smaller MTU on the target than where the guest booted. Its large packets vanish.",
		remedy:    "raise the MTU of that bridge and its uplinks, or restart the VM with cpu.mode baseline",
		source:    "libvirt's virNetDevTapAttachBridge; seen in the lab",
	},
	{
		name: "offloads", effect: Refuse, check: checkOffloads,
		condition: "The guest's interfaces offer an offload or a virtio feature that the target's kernel lacks. The move fails at its end.",
		remedy:    "upgrade the kernel there, or stop and start the VM to give it a machine type that suits all of its hosts",
		source:    "QEMU's hw/net/virtio-net.c and hw/core/machine.c; seen from Debian 13 to 12",
	},
	{
		name: "security-driver", effect: Refuse, atBoot: true, check: checkSecurityDriver,
		condition: "AppArmor or SELinux confines the guest, and the target has the other or neither. " +
			"If that is allowed, the guest loses its label.",
		remedy: "give both hosts the same security_driver in qemu.conf",
		source: "libvirt's virSecurityManagerCheckModel",
	},
	{
		name: "firmware-size", effect: Refuse, atBoot: true, check: checkFirmware,
		condition: "The target has no UEFI image of the size of the guest's or, for a boot, none that fits the guest's variables. " +
			"The move fails.",
		remedy: "install the same build of OVMF there",
		source: "QEMU's qemu_ram_resize; seen in the lab",
	},
	{
		name: "rom-size", effect: Refuse, check: checkROMs,
		condition: "The target's BIOS, or the option ROM of one of the guest's devices, is missing or has another size. The move fails.",
		remedy:    "install the same SeaBIOS and iPXE there, or stop the VM and start it there",
		source:    "QEMU's hw/pci/pci.c; Debian bug 881263",
	},
	{
		name: Files, effect: Refuse, atBoot: true, check: checkFiles,
		condition: "The target lacks a disc, a kernel or another file that the guest reads, or its copy of a disc has other content.",
		remedy:    "copy the file there, or eject the disc",
		source:    "libvirt copies no read-only drive; seen in the lab",
	},
	{
		name: "tpm", effect: Refuse, atBoot: true, check: checkTPM,
		condition: "The guest has an emulated TPM, and the target cannot emulate one. The move fails.",
		remedy:    "install swtpm and swtpm-tools there, and restart libvirt",
		source:    "libvirt's domain capabilities",
	},
	{
		name: "huge-pages", effect: Refuse, atBoot: true, check: checkHugePages,
		condition: "The guest has more huge pages than the target has in all. The move fails.",
		remedy:    "reserve more there, with vm.nr_hugepages or on the kernel's command line",
		source:    "libvirt's memoryBacking element",
	},
	{
		name: "pinning", effect: Refuse, atBoot: true, check: checkPinning,
		condition: "The guest is pinned to a CPU or a NUMA node that the target does not have. The move fails.",
		remedy:    "change the pinning with virsh vcpupin, emulatorpin or numatune",
		source:    "libvirt's cputune and numatune elements",
	},
	{
		name: "hyper-v", effect: Refuse, atBoot: true, check: checkHyperV,
		condition: "The guest has an enlightenment of Hyper-V that the target's KVM lacks. Its QEMU does not start there.",
		remedy:    "upgrade the kernel there, or take that out of the VM's hyperv and restart it",
		source:    "libvirt's domain capabilities",
	},
	{
		name: "hyper-v-tsc", effect: Refuse, check: checkHyperVTSC,
		condition: "The guest has Hyper-V's frequencies or reenlightenment, and the target's TSC runs at another frequency and cannot be " +
			"scaled. The move fails, or the guest's clock runs at the wrong speed.",
		remedy: "take frequencies and reenlightenment out of the VM's hyperv and restart it",
		source: "QEMU's docs/system/i386/hyperv.rst",
	},
	{
		name: "time-zone", effect: Warn, check: checkTimeZone,
		condition: "The guest's clock shows local time, and the target is in another time zone. That clock may jump by the difference.",
		remedy:    "give both hosts the same time zone",
		source:    "QEMU's -rtc base=localtime",
	},
	{
		name: "watchdog", effect: Warn, check: checkWatchdog,
		condition: "A highly available VM leaves a host that fences itself for one that does not. Only a fence agent can fail it over then.",
		remedy:    "give the target a watchdog, or list it in the fencing file",
		source:    "Drover's own rule that a VM starts elsewhere only after a fence",
	},
	{
		name: "older-qemu", effect: Warn, check: checkOlderQEMU,
		condition: "The target has an older release of QEMU than the source. That is meant to work, and is less tested.",
		remedy:    "upgrade QEMU there",
		source:    "QEMU's docs/devel/migration/compatibility.rst; Nova refuses it",
	},
	{
		name: "passthrough-kernel", effect: Warn, check: checkPassthroughKernel,
		condition: "A host-passthrough guest moves between different kernels, which may show it different CPUs.",
		remedy:    "run the same kernel on both hosts, or restart the VM with cpu.mode baseline",
		source:    "Nova's admin/cpu-models.rst",
	},
	{
		name: "pku-leak", effect: Warn, check: checkPKULeak,
		condition: "The source has PKU and a kernel before 5.17, and the guest has no PKU. " +
			"The kernel may leak PKU's state into it, and it then hangs on the target.",
		remedy: "make sure that the source's kernel has commit ad856280ddea, or stop the VM and start it there",
		source: "Linux's commit ad856280ddea",
	},
	{
		name: "apicv-timer", effect: Warn, check: checkAPICvTimer,
		condition: "The target uses APICv, on a kernel from 6.3 and before 6.5.13. The guest may lose a timer interrupt, and hang.",
		remedy:    "upgrade the kernel there, or load kvm_intel with enable_apicv=0",
		source:    "Linux's commit 9cfec6d097c6",
	},
	{
		name: "address-width", effect: Warn, check: checkAddressWidth,
		condition: "The guest's machine type, one of RHEL's or Ubuntu's -hpb, gives it its host's address width, and the target's is narrower. " +
			"The guest may crash.",
		remedy: "stop the VM and start it there",
		source: "QEMU's target/i386/host-cpu.c, where host-phys-bits overrides phys-bits",
	},
	{
		name: "libtpms", effect: Warn, check: checkLibtpms,
		condition: "The guest has an emulated TPM, and the target has an older libtpms, which may not read its state.",
		remedy:    "upgrade libtpms there",
		source:    "QEMU's docs/specs/tpm.rst",
	},
	{
		name: "nested-vmx", effect: Warn, check: checkNestedVMX,
		condition: "A guest with vmx moves to libvirt 9.10 to 10.1 from any other, or from those to an older one. The move fails.",
		remedy:    "upgrade libvirt to 10.2 or later",
		source:    "libvirt's NEWS for 10.2.0",
	},
	{
		name: "qemu-ht", effect: Warn, check: checkHT,
		condition: "A guest with several cores or threads in a socket crosses QEMU 10.0, which adds the feature ht, to a libvirt before 11.10. " +
			"The move fails.",
		remedy: "upgrade libvirt there, or give the guest a socket for each vCPU",
		source: "libvirt's NEWS for 11.10.0",
	},
	{
		name: "qemu-pdcm", effect: Warn, check: checkPDCM,
		condition: "One of the hosts has QEMU 10.1.0, which may hide pdcm and arch-capabilities from the guest. The move fails.",
		remedy:    "upgrade from QEMU 10.1.0",
		source:    "Harvester's issues 11358 and 11615",
	},
	{
		name: "disk-tls", effect: Warn, check: checkDiskTLS,
		condition: "Disks are copied from a libvirt before 8.2, which checks the target's certificate against its address. The move fails.",
		remedy:    "upgrade the source's libvirt, or stop the VM and migrate it then",
		source:    "libvirt's NEWS for 8.2.0",
	},

	// The rules about settings are applied in this order, and each sees what the ones before it have dropped.
	{
		name: "userfaultfd", effect: Drop, checkSettings: checkUserfaultfd, drop: dropPostCopy,
		condition: "Post-copy is permitted, and the target's QEMU may not use userfaultfd. The move fails, even if it would not need post-copy.",
		remedy:    "set the sysctl vm.unprivileged_userfaultfd to 1 there",
		source:    "libvirt's NEWS for 10.1.0; seen on Debian 12",
	},
	{
		name: PostCopyResume, effect: Warn, checkSettings: checkPostCopyResume, drop: dropPostCopy,
		condition: "Post-copy is permitted, and a host's libvirt is before 8.5, or the target's is 11.2 or 11.3. " +
			"If the link breaks, the guest stays paused.",
		remedy: "upgrade libvirt to 11.4 or later, or do not permit post-copy",
		source: "libvirt's NEWS for 8.5.0 and 11.4.0",
	},
	{
		name: "parallel-post-copy", effect: Drop, checkSettings: checkParallelPostCopy, drop: dropParallel,
		condition: "Post-copy is permitted beside parallel connections, and a host's QEMU is before 10.1. The move fails, or the guest is lost.",
		remedy:    "upgrade QEMU, or do not permit post-copy",
		source:    "QEMU's migration/options.c; Nova's manual",
	},
	{
		name: "parallel-target", effect: Drop, checkSettings: checkParallelTarget, drop: dropParallel,
		condition: "Parallel connections go from a QEMU before 9.0 to QEMU 9.2.0. The move fails.",
		remedy:    "upgrade QEMU there",
		source:    "QEMU's issue 2720",
	},
	{
		name: "tls-rekey", effect: Warn, checkSettings: checkRekey, drop: dropSingleConnection,
		condition: "A guest of 8 GiB or more moves over one connection. " +
			"After some 32 GiB, TLS changes its key, and a bug in GnuTLS can then crash the source's QEMU.",
		remedy: "use parallel connections, and do not permit post-copy",
		source: "GnuTLS's issue 1717; libvirt's NEWS for 11.6.0",
	},
	{
		name: "zstd", effect: Drop, checkSettings: checkZstd, drop: dropCompression,
		condition: "Compression with zstd is asked for over one connection, or a host has a libvirt before 9.4 or an older agent.",
		remedy:    "upgrade libvirt and Drover on both hosts, and use parallel connections",
		source:    "libvirt's NEWS for 9.4.0",
	},
}
