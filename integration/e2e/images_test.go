package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/apierror"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// imageFile returns the path of a raw image of several parts, whose content depends on word.
func (c cluster) imageFile(word string) string {
	c.Helper()
	path := filepath.Join(c.TempDir(), word)
	c.check(os.WriteFile(path, bytes.Repeat([]byte(word), 1<<18), 0o600))
	return path
}

// mediaHosts returns the host of each file in a media directory, drafts included.
func (c cluster) mediaHosts() (hosts []string) {
	c.Helper()
	paths, err := filepath.Glob(filepath.Join(c.lab.Dir(), "hosts/*/media/*"))
	c.check(err)
	for _, path := range paths {
		hosts = append(hosts, filepath.Base(filepath.Dir(filepath.Dir(path))))
	}
	return hosts
}

func TestARefusedImportLeavesNoFile(t *testing.T) {
	c := up(t, lab.Options{Simulated: 2, Coordinators: 3})
	base, other := c.imageFile("base"), c.imageFile("other")
	has := func(c cluster, want ...string) {
		c.Helper()
		if got := c.mediaHosts(); !slices.Equal(got, want) {
			c.Fatalf("there are files on %v, want them on %v", got, want)
		}
	}

	c.part("through the leader or a follower", func(c cluster) {
		for _, server := range c.lab.Servers() {
			c.contains(c.drover("image import base %s --servers %s", base, server), "created")
			c.contains(c.drover("image import base %s --servers %s", base, server), "unchanged")
			c.failed(c.try("image import base %s --servers %s", other, server), 2, "cannot be changed")
			c.failed(c.try("image import other %s --servers %s --sha256 %064d", other, server, 0), 2, "its SHA-256 is")
			has(c, "h1", "h2")
			c.drover("delete image base")
			has(c)
			c.eventually("the hosts report no image", func() bool {
				return len(c.hostStatus("h1").GetImages())+len(c.hostStatus("h2").GetImages()) == 0
			})
		}
	})

	client, err := c.lab.Client()
	c.check(err)
	defer func() { _ = client.Close() }()
	upload := func(name, path string) (*droverv1.UploadResponse, error) {
		data, err := os.ReadFile(path)
		c.check(err)
		out, err := client.Images.Upload(c.ctx())
		c.check(err)
		for part := range slices.Chunk(data, 256<<10) {
			c.check(out.Send(&droverv1.UploadRequest{Name: name, Data: part}))
		}
		return out.CloseAndRecv()
	}
	c.part("a refusal after the hosts have the file spares only what an Image needs", func(c cluster) {
		c.drover("image import base %s", base)
		for _, path := range []string{base, other} {
			if _, err := upload("Not a name", path); apierror.Reason(err) != apierror.Invalid {
				c.Fatalf("got %v, want a refusal of the name", err)
			}
			has(c, "h1", "h2")
		}
	})
	c.part("a client that names the Image afterwards finds its file", func(c cluster) {
		if response, err := upload("", c.imageFile("third")); err != nil || response.GetCreated() {
			c.Fatalf("got %v, %v", response, err)
		}
		has(c, "h1", "h1", "h2", "h2")
	})
}

func TestAnImageWithOneSafeHolderIsCopied(t *testing.T) {
	c := up(t, lab.Options{Hosts: []lab.Host{{Name: "a"}, {Name: "b"}, {Name: "c"}, {Name: "d"}}, Coordinators: 1})
	heldBy := func(want string) {
		c.Helper()
		c.eventually("the image is on "+want, func() bool {
			return strings.Join(c.mediaHosts(), " ") == want &&
				!slices.ContainsFunc(strings.Fields(want), func(host string) bool { return len(c.hostStatus(host).GetImages()) == 0 })
		})
	}
	c.drover("cordon c d")
	c.drover("image import base %s", c.imageFile("base"))
	heldBy("a b")

	// A holder that is not ready does not count, and a cordoned host gets no copy.
	c.drover("uncordon c")
	c.kill(lab.Agent("a"))
	heldBy("a b c")

	// Cordoned holders do not count either, and can be the source.
	c.drover("cordon b c")
	c.drover("uncordon d")
	heldBy("a b c d")

	// One safe holder is too few, and no host can take a copy. The leader looks once a second.
	c.eventually("nothing is written to the log for three seconds", func() bool {
		before := c.metric("c1", "drover_raft_applied_index")
		time.Sleep(3 * time.Second)
		return c.metric("c1", "drover_raft_applied_index") == before
	})

	c.drover("delete image base")
	if got := c.mediaHosts(); !slices.Equal(got, []string{"a"}) {
		t.Errorf("there are files on %v, want one on a, which cannot be reached", got)
	}
}
