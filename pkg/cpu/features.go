package cpu

import (
	"slices"
	"strings"
	"sync"
)

// linuxNames are the spellings of /proc/cpuinfo and QEMU that libvirt's map does not list, and that
// differ from libvirt's in more than punctuation.
var linuxNames = map[string]string{
	"cqm_mbm_local":      "mbm_local",
	"cqm_mbm_total":      "mbm_total",
	"dts":                "ds",
	"ibrs_enhanced":      "ibrs-all",
	"lzcnt":              "abm",
	"nonstop_tsc":        "invtsc",
	"tsc_deadline_timer": "tsc-deadline",
}

var punctuation = strings.NewReplacer("-", "", "_", "", ".", "")

// fold makes the spellings of one feature equal: sse4.1, SSE4_1 and sse4-1.
func fold(name string) string { return punctuation.Replace(strings.ToLower(name)) }

var featureNames = sync.OnceValue(func() map[string]string {
	names := map[string]string{}
	for alias, name := range linuxNames {
		names[fold(alias)] = name
	}
	for fields := range tableRows("feature") {
		for _, alias := range fields {
			names[fold(alias)] = fields[0]
		}
	}
	return names
})

// FeatureName returns libvirt's name for a feature, given libvirt's, QEMU's or Linux's in any letter
// case. A name that is not in the built-in table, as from a newer libvirt, is only put in lower case.
func FeatureName(name string) string {
	if known, ok := featureNames()[fold(name)]; ok {
		return known
	}
	return strings.ToLower(name)
}

// Features with rules of their own.
var (
	// invariantTSC ties a guest to its host's clock frequency, so a guest has it only if it asks.
	invariantTSC = NewSet("invtsc")

	// derived features follow from a guest's topology or its operating system. A guest can show
	// them on a host that does not list them, and needs nothing of a host for them.
	derived = NewSet("cmp_legacy", "ht", "ospke", "osxsave", "topoext")

	// nesting features let a guest run guests of its own.
	nesting = NewSet("svm", "vmx")

	// retired features left later CPUs of a line, so a host without them may still be the newer.
	retired = NewSet("hle", "mpx", "rtm")

	// retrofitted features came to CPUs of every age with new microcode, and make the -IBRS and -IBPB models.
	retrofitted = NewSet("ibpb", "spec-ctrl")
)

var svmFeatures = []string{
	"avic", "decodeassists", "flushbyasid", "gmet", "lbrv", "npt", "nrip-save", "pause-filter", "pfthreshold",
	"svm-lock", "svme-addr-chk", "tsc-scale", "v-vmsave-vmload", "vgif", "vmcb-clean", "vnmi", "x2avic",
}

// nestingOf returns vmx or svm for one of their sub-features, and otherwise "".
func nestingOf(name string) string {
	switch {
	case strings.HasPrefix(name, "vmx-"):
		return "vmx"
	case slices.Contains(svmFeatures, name):
		return "svm"
	default:
		return ""
	}
}

// withoutNesting removes vmx and svm with their sub-features, unless keep holds the main feature.
func withoutNesting(features, keep Set) Set {
	return withoutOrphans(features.Minus(nesting.Minus(keep)))
}

// withoutOrphans removes the sub-features of a vmx or svm that is not there. QEMU gives a guest none of them, whatever its model lists.
func withoutOrphans(features Set) Set {
	kept := Set{*features.bits.Clone()}
	for n := range features.orphans {
		kept.bits.Clear(n)
	}
	return kept
}

func withoutVMXDetails(features Set) Set {
	return NewSet(slices.DeleteFunc(features.Names(), func(name string) bool { return nestingOf(name) == "vmx" })...)
}

// Needs returns what a running guest with these features needs of a host.
func Needs(features Set) Set { return withoutOrphans(features.Minus(derived)) }
