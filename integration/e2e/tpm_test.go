package e2e

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-tpm/tpm2"

	"github.com/drover-kvm/drover/integration/lab"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// guestTPM sends commands through the guest to its TPM.
type guestTPM struct {
	c cluster
	b boot
}

func (t guestTPM) Send(command []byte) ([]byte, error) { return t.b.TPM(t.c.ctx(), command) }

// sealedHandle is where a secret is kept in the TPM's own memory.
const sealedHandle tpm2.TPMHandle = 0x81000100

// seal keeps a secret in a guest's TPM, in place of any earlier one.
func (c cluster) seal(b boot, secret string) {
	c.Helper()
	tpm := guestTPM{c, b}
	if old, err := (tpm2.ReadPublic{ObjectHandle: sealedHandle}).Execute(tpm); err == nil {
		c.evict(tpm, tpm2.NamedHandle{Handle: sealedHandle, Name: old.Name})
	}
	sealed, err := tpm2.CreatePrimary{
		PrimaryHandle: tpm2.TPMRHOwner,
		InSensitive: tpm2.TPM2BSensitiveCreate{Sensitive: &tpm2.TPMSSensitiveCreate{
			Data: tpm2.NewTPMUSensitiveCreate(&tpm2.TPM2BSensitiveData{Buffer: []byte(secret)}),
		}},
		InPublic: tpm2.New2B(tpm2.TPMTPublic{
			Type: tpm2.TPMAlgKeyedHash, NameAlg: tpm2.TPMAlgSHA256,
			ObjectAttributes: tpm2.TPMAObject{FixedTPM: true, FixedParent: true, UserWithAuth: true, NoDA: true},
		}),
	}.Execute(tpm)
	c.check(err)
	c.evict(tpm, tpm2.NamedHandle{Handle: sealed.ObjectHandle, Name: sealed.Name})
	_, err = tpm2.FlushContext{FlushHandle: sealed.ObjectHandle}.Execute(tpm)
	c.check(err)
}

// evict makes an object persistent, or removes one that is.
func (c cluster) evict(tpm guestTPM, object tpm2.NamedHandle) {
	c.Helper()
	_, err := tpm2.EvictControl{Auth: tpm2.TPMRHOwner, ObjectHandle: object, PersistentHandle: sealedHandle}.Execute(tpm)
	c.check(err)
}

// unseals checks the secret in a guest's TPM.
func (c cluster) unseals(b boot, secret string) {
	c.Helper()
	tpm := guestTPM{c, b}
	sealed, err := tpm2.ReadPublic{ObjectHandle: sealedHandle}.Execute(tpm)
	c.check(err)
	got, err := tpm2.Unseal{ItemHandle: tpm2.NamedHandle{Handle: sealedHandle, Name: sealed.Name}}.Execute(tpm)
	c.check(err)
	if string(got.OutData.Buffer) != secret {
		c.Fatalf("the TPM of %s holds %q, want %q", b.name, got.OutData.Buffer, secret)
	}
}

// startWebOn starts web on a host, and waits for its guest.
func (c cluster) startWebOn(host string) boot {
	c.Helper()
	others := strings.Join(slices.DeleteFunc(c.lab.Hosts(), func(h string) bool { return h == host }), " ")
	c.drover("cordon %s", others)
	c.drover("start web --wait")
	c.drover("uncordon %s", others)
	c.runsOn("web", host)
	return c.awaitGuest("web")
}

const tpmDir = "/var/lib/libvirt/swtpm"

// awaitSavedTPM waits until the shared pool has the state that a host's swtpm has.
func (c cluster) awaitSavedTPM(name, host string) {
	c.Helper()
	own := path.Join(tpmDir, c.vm(name).GetMetadata().GetUid(), "tpm2/tpm2-00.permall")
	c.eventually("the pool has the state of the TPM", func() bool {
		_, err := c.lab.Output(c.ctx(), host, "sh", "-c", fmt.Sprintf("tar -xOf /run/lab/pool/%s.raw.tpm | cmp - %s", name, own))
		return err == nil
	})
}

func TestASecretInTheTPMFollowsItsVM(t *testing.T) {
	c := up(t, pair())
	c.place(c.guestWith("web", "tpm: true, highlyAvailable: true"), "a")
	web := c.awaitGuest("web")
	keptBy := func(c cluster, want string) {
		c.Helper()
		c.eventually("only "+want+" has a TPM's state", func() bool {
			return want == strings.Join(slices.DeleteFunc(c.lab.Hosts(), func(host string) bool { return c.on(host, "ls", tpmDir) == "" }), " ")
		})
	}

	c.part("through a rehearsal and a migration", func(c cluster) {
		c.seal(web, "first")
		c.drover("migrate web --to b --rehearse")
		c.drover("migrate web --to b")
		c.livesOn(web, "b")
		c.unseals(web, "first")
		keptBy(c, "b")
	})
	c.part("through a stop while its agent is dead, and a start elsewhere", func(c cluster) {
		c.drover("snapshot create web early")
		c.kill(lab.Agent("b"))
		c.seal(web, "second")
		c.drover("stop web --force")
		c.revive(lab.Agent("b"))
		c.await("web", "Stopped")
		keptBy(c, "")
		web = c.startWebOn("a")
		c.unseals(web, "second")
	})
	c.part("through a failover", func(c cluster) {
		c.drover("backup create web --pool lab --name second")
		c.seal(web, "third")
		c.awaitSavedTPM("web", "a")
		c.kill(lab.WholeHost("a"))
		c.awaitFence("a", "NotReady")
		c.drover("fence a --confirm-off")
		c.awaitHost("web", "b")
		c.await("web", "Running")
		web = c.awaitGuest("web")
		c.unseals(web, "third")
		c.revive(lab.WholeHost("a"))
	})
	c.part("back to a snapshot", func(c cluster) {
		c.drover("snapshot revert web early --yes")
		c.await("web", "Running")
		web = c.awaitGuest("web")
		c.unseals(web, "first")
	})
	c.part("into a clone, and out of a backup into a local pool", func(c cluster) {
		c.drover("clone web copy")
		c.drover("delete vm web")
		c.drover("start copy --wait")
		c.unseals(c.awaitGuest("web"), "first") // it has the address of the original
		c.drover("delete vm copy --disks")
		c.drover("backup restore second --pool local --host a")
		web = c.startWebOn("a")
		c.unseals(web, "second")
	})
	c.part("with its local disk, live and cold", func(c cluster) {
		c.seal(web, "fourth")
		c.drover("migrate web --to b")
		c.unseals(web, "fourth")
		c.holds("b:web.raw b:web.raw.tpm")
		c.drover("stop web --force --wait")
		c.drover("migrate web --to a")
		c.unseals(c.startWebOn("a"), "fourth")
	})
	c.part("and a VM does not boot without it", func(c cluster) {
		c.drover("stop web --force --wait")
		c.on("a", "rm", localPool("a")+"/web.raw.tpm")
		c.failed(c.try("start web --wait"), 1, "the state of its TPM, local/web.raw.tpm, is missing")
		c.drover("stop web --wait")
		c.on("a", "truncate", "--size", "1G", localPool("a")+"/web.raw.tpm")
		c.failed(c.try("start web --wait"), 1, "local/web.raw.tpm is too large to be the state of a TPM")
	})
	c.part("a backup from before a TPM's first boot restores with a new one", func(c cluster) {
		c.drover("stop web --wait")
		c.succeeded(c.editWeb(func(spec *droverv1.VirtualMachineSpec) {
			spec.TpmState = &droverv1.Volume{Pool: lab.Pool, Volume: "new.tpm"}
		}))
		c.drover("backup create web --pool lab --name unmade")
		c.drover("backup restore unmade --as fresh --pool lab")
		c.drover("start fresh --wait")
	})
}
