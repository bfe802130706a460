package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/cpu"
)

// terraformConfig has values that the cluster spells differently or not at all, and leaves out what it fills in.
const terraformConfig = `
terraform {
  required_providers {
    drover = { source = "terraform.local/drover-kvm/drover" }
  }
}

variable "size" { default = "64Mi" }
variable "power" {
  type    = string
  default = null
}

resource "drover_image" "base" {
  name   = "base"
  source = "base.raw"
  labels = { os = "none" }
}

resource "drover_manifest" "group" {
  manifest = yamlencode({ apiVersion = "drover/v1", kind = "VMGroup", metadata = { name = "shop" }, spec = {} })
}

resource "drover_manifest" "config" {
  manifest = "{apiVersion: drover/v1, kind: ClusterConfig, metadata: {name: default}, spec: {evictionPolicy: {}}}"
}

resource "drover_vm" "web" {
  name        = "web"
  labels      = { app = "web" }
  group       = split("/", drover_manifest.group.id)[1]
  vcpus       = 1
  memory      = "192Mi"
  power_state = var.power
  cpu         = { mode = "baseline" }
  boot = {
    kernel  = { pool = "lab", volume = "vmlinuz" }
    initrd  = { pool = "lab", volume = "initrd" }
    cmdline = %q
  }
  disks      = [{ pool = "lab", volume = "web.raw", size = var.size, image = drover_image.base.name }]
  interfaces = [{ network = "lab" }]

  termination_grace_period_seconds = 1
  # unusual
  tpm            = false
  tolerations    = []
  restart_policy = "onfailure"
  max_pause      = "1m"
  delete_disks   = true
  # end
}

data "drover_vm" "web" { name = drover_vm.web.id }
`

// workspace is a directory in which OpenTofu works on the lab.
type workspace struct {
	cluster
	dir string
}

func (w workspace) write(name, text string) {
	w.Helper()
	w.check(os.WriteFile(filepath.Join(w.dir, name), []byte(text), 0o600))
}

func (w workspace) tofu(command string, args ...string) result {
	w.Helper()
	return w.begin(nil, os.Getenv("DROVER_TOFU"), append([]string{"-chdir=" + w.dir, command, "-no-color"}, args...)...)()
}

func (w workspace) apply(args ...string) string {
	w.Helper()
	return w.succeeded(w.tofu("apply", append(args, "-auto-approve")...))
}

// plansNothing also checks that a refresh finds no change. With -detailed-exitcode, the status is 2 if there is one.
func (w workspace) plansNothing(args ...string) {
	w.Helper()
	w.succeeded(w.tofu("plan", append(args, "-detailed-exitcode")...))
	w.succeeded(w.tofu("plan", append(args, "-detailed-exitcode", "-refresh-only")...))
}

func (c cluster) workspace(config string) workspace {
	c.Helper()
	w := workspace{c, c.TempDir()}
	w.write("main.tf", config)
	w.write("base.raw", strings.Repeat("a disk\n.", 1<<17))
	// With -plugin-dir, OpenTofu asks no registry.
	c.succeeded(w.tofu("init", "-plugin-dir="+c.program("terraform")))
	return w
}

func requireOpenTofu(t *testing.T) {
	t.Helper()
	if os.Getenv("DROVER_TOFU") == "" {
		t.Skip("this needs OpenTofu, so only make test-terraform runs it")
	}
}

func TestTerraformAsATenant(t *testing.T) {
	requireOpenTofu(t)
	t.Setenv("DROVER_CONFIG", filepath.Join(t.TempDir(), "config.yaml"))
	c := upAlone(t, lab.Options{Simulated: 2, Coordinators: 1})
	c.succeeded(c.withFile("apply -f -", "{apiVersion: drover/v1, kind: VMGroup, metadata: {name: shop}, spec: {quota: {vcpus: 2}}}"))
	_, login, _ := strings.Cut(c.drover("user add ada --group shop"), "drover ")
	c.drover("%s --context ada", login)
	header, _, _ := strings.Cut(terraformConfig, "variable")
	w := c.workspace(header + `
variable "admin" {
  type    = bool
  default = false
}
provider "drover" { context = var.admin ? null : "ada" }
variable "vcpus" { default = 2 }
resource "drover_vm" "web" {
  name   = "web"
  vcpus  = var.vcpus
  memory = "1Gi"
  topology_spread_constraints = [{ max_skew = 1, topology_key = "kubernetes.io/hostname", label_selector = {} }]
  priority_class_name         = var.admin ? "api-critical" : null
}`)
	w.apply()
	if group := c.vm("web").GetSpec().GetGroup(); group != "shop" {
		t.Errorf("the VM is in the group %q", group)
	}
	w.plansNothing()
	c.failed(w.tofu("apply", "-auto-approve", "-var=vcpus=3"), 1, "quota")
	w.plansNothing()
	w.apply("-var=admin=true")
	if spec := c.vm("web").GetSpec(); spec.GetPriorityClassName() != "api-critical" || !spec.GetRulesWithinGroup() {
		t.Errorf("after an admin's update, the spec is %v", spec)
	}
	c.contains(w.apply("-destroy"), "1 destroyed")
}

func TestTerraform(t *testing.T) {
	requireOpenTofu(t)
	c := up(t, lab.Options{Hosts: pair().Hosts, Coordinators: 1})
	config := fmt.Sprintf(terraformConfig, c.guestManifest("web", cpu.Baseline).GetSpec().GetBoot().GetCmdline())
	dir := c.workspace(config).dir
	part := func(name string, test func(workspace)) { c.part(name, func(c cluster) { test(workspace{c, dir}) }) }
	var web boot

	part("a plan changes nothing, and finds mistakes", func(w workspace) {
		w.contains(w.succeeded(w.tofu("plan")), "4 to add")
		w.failed(w.try("get vm web"), 1, "not found")
		w.failed(w.tofu("plan", "-var=size=64MB"), 1, `"64MB" is not a size`)
	})
	part("apply returns when the guest runs, and the second plan is empty", func(w workspace) {
		w.contains(w.apply(), "4 added")
		w.runsOn("web", w.vm("web").GetStatus().GetHost())
		web = w.awaitGuest("web")
		w.plansNothing()
	})
	part("a migration is no drift", func(w workspace) {
		from := w.vm("web").GetStatus().GetHost()
		w.drover("migrate web")
		w.livesOn(web, map[string]string{"a": "b", "b": "a"}[from])
		w.plansNothing()
	})
	part("drift is found and undone", func(w workspace) {
		vm := w.vm("web")
		vm.Metadata.Labels["app"], vm.Metadata.ResourceVersion, vm.Spec.NodeSelector = "changed", 0, map[string]string{"a": "b"}
		w.succeeded(w.tryApply(vm))
		w.succeeded(w.withFile("apply -f -", packingConfig))
		plan := w.succeeded(w.tofu("plan"))
		w.contains(plan, "0 to add, 2 to change, 0 to destroy", `"changed" -> "web"`, "node_selector", "balance: Pack")
		if strings.Contains(plan, "restart_policy") || strings.Contains(plan, "max_pause") {
			w.Errorf("the plan has what is only spelled differently:\n%s", plan)
		}
		w.apply()
		w.plansNothing()
		w.contains(w.drover("get vms -l app=web -o name")+w.drover("get config default -o yaml"), "vm/web", "balance: Spread")
	})
	part("a disk grows under the guest", func(w workspace) {
		w.apply("-var=size=128Mi")
		host := w.vm("web").GetStatus().GetHost()
		w.contains(w.virsh(host, "domblkinfo", "web", "vda"), fmt.Sprint(128<<20))
		w.livesOn(web, host)
		w.plansNothing("-var=size=128Mi")
	})
	part("what exists is not taken over, but can be imported", func(w workspace) {
		before, rest, _ := strings.Cut(config, "# unusual")
		_, after, _ := strings.Cut(rest, "# end")
		other := w.workspace(before + `restart_policy = "OnFailure"` + "\n" + `max_pause = "1m0s"` + after)
		w.failed(other.tofu("apply", "-auto-approve", "-var=size=128Mi"), 1, "image base exists already", "VMGroup shop exists already")
		for address, id := range map[string]string{"drover_manifest.group": "vmgroup/shop", "drover_image.base": "base"} {
			w.succeeded(other.tofu("import", address, id))
		}
		w.failed(other.tofu("import", "drover_vm.web", "absent"), 1, "non-existent")
		w.succeeded(other.tofu("import", "drover_vm.web", "web"))
		// The cluster does not know which file the image was made from.
		plan := w.succeeded(other.tofu("plan", "-var=size=128Mi"))
		w.contains(plan, "0 to add, 1 to change, 0 to destroy", `source = "base.raw"`)
		other.apply("-var=size=128Mi")
		other.plansNothing("-var=size=128Mi")
		w.livesOn(web, w.vm("web").GetStatus().GetHost())
	})
	part("a changed file replaces its image, and a deleted VM is made again", func(w workspace) {
		w.drover("delete vm web --disks")
		w.write("base.raw", strings.Repeat("another.", 1<<17))
		w.contains(w.apply("-var=power=Stopped"), "2 added, 0 changed, 1 destroyed")
		w.await("web", "Stopped")
		w.apply("-var=power=Running")
		w.runsOn("web", w.vm("web").GetStatus().GetHost())
	})
	part("destroy leaves nothing", func(w workspace) {
		w.contains(w.apply("-destroy"), "4 destroyed")
		left := w.copies("web") + w.drover("get vms -o name") + w.drover("get images -o name") + w.drover("get groups -o name")
		if volumes := w.drover("get volumes"); left != "" || strings.Contains(volumes, "web.raw") {
			w.Errorf("these are left: %s%s", left, volumes)
		}
	})
}
