package lab

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/pkg/spelling"
)

const (
	qemuProgram = "qemu-system-x86_64"
	// emulatorPath is where each host has its wrapper of QEMU. libvirt finds it on systemPath before
	// the real one, and the directory is among those from which AppArmor lets libvirtd run programs.
	emulatorPath = "/usr/sbin/" + qemuProgram
)

// emulatorScript is a QEMU that cannot provide the given features. It needs both of its tricks:
// libvirt's probe of the host sees only -global, and a guest's -cpu would override that.
//
// It also takes 8 KiB off a guest's memory. Before version 9.0, QEMU's emulator misses some writes
// during a migration if that is a multiple of 256 KiB, and a busy guest then crashes on its target.
// That cannot be done to huge pages, to modules of memory, or to any NUMA node but the first.
func emulatorScript(qemu string, lacks []string) string {
	var suffix, globals strings.Builder
	for _, feature := range lacks {
		suffix.WriteString("," + feature + "=off")
		// The short form of -global would split sse4.2 at its dot.
		globals.WriteString(" -global " + shellQuote("driver=x86_64-cpu,property="+feature+",value=off"))
	}
	return fmt.Sprintf(`#!/bin/sh
previous= cut=8
case "$*" in *'"mem-path"'*) cut=0 ;; esac
for argument do
	shift
	case $previous:$argument in
	-cpu:*) argument=$argument%s ;;
	-m:size=*k) size=${argument#size=}; argument=size=$((${size%%%%k*} - cut))k${size#*k} ;;
	-m:*[!0-9]*) ;;
	-m:*) argument=$((argument * 1024 - cut))k ;;
	-object:*'"id":"pc.ram"'* | -object:*'"id":"ram-node0"'*)
		size=${argument#*'"size":'}
		size=${size%%%%[!0-9]*}
		argument=${argument%%%%'"size":'*}'"size":'$((size - 1024 * cut))${argument#*'"size":'$size} ;;
	esac
	set -- "$@" "$argument"
	previous=$argument
done
exec %s%s "$@"
`, shellQuote(suffix.String()), shellQuote(qemu), &globals)
}

func shellQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// checkFeatures refuses hosts that lack a feature which qemu has never heard of.
func checkFeatures(ctx context.Context, qemu string, hosts ...Host) error {
	help, err := exec.CommandContext(ctx, qemu, "-cpu", "help").Output()
	if err != nil {
		return fmt.Errorf("ask %s for its CPU features: %w", qemu, err)
	}
	_, list, _ := strings.Cut(string(help), "Recognized CPUID flags:")
	known := strings.Fields(list)
	for _, host := range hosts {
		for _, feature := range host.Lacks {
			if !slices.Contains(known, feature) {
				advice := cmp.Or(spelling.Suggest(feature, known), "; for the list, run: "+qemuProgram+" -cpu help")
				return usagef("host %s cannot lack %q: QEMU knows no such CPU feature%s", host.Name, feature, advice)
			}
		}
	}
	return nil
}
