package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
)

func TestDisksShareBlocksWhereThePoolCan(t *testing.T) {
	if !*allPools {
		t.Skip("it needs XFS and a loop device, so only make test-pools runs it")
	}
	const imageMiB = 32
	c := up(t, pair())
	files := c.TempDir()
	c.on("a", "sh", "-ec", `id=$(cat $0/.drover-pool-id); truncate -s 400M $1; mkfs.xfs -q $1; mount -o loop $1 $0
		echo $id >$0/.drover-pool-id`, localPool("a"), filepath.Join(files, "xfs"))
	usedMiB := func() int {
		used, err := strconv.Atoi(strings.Fields(c.on("a", "df", "-m", "--output=used", localPool("a")))[1])
		c.check(err)
		return used
	}
	image := filepath.Join(files, "image")
	c.check(os.WriteFile(image, bytes.Repeat(content(0, 0), imageMiB<<20/blockSize), 0o600))
	c.drover("image import base %s", image)

	before := usedMiB()
	for _, name := range []string{"one", "two", "three"} {
		c.place(c.firmwareOnlyWith(name, "disks: [{pool: %s, volume: %s.raw, image: base}]", lab.LocalPool, name), "a")
	}
	c.drover("clone one four")
	if grown := usedMiB() - before; grown >= 2*imageMiB {
		c.Errorf("four disks from an image of %d MiB take %d MiB", imageMiB, grown)
	}
	c.on("a", "cmp", image, localPool("a")+"/three.raw")
	c.on("a", "cmp", image, localPool("a")+"/four.raw")
	c.drover("delete vm one two three four --disks")
	c.drover("delete image base")
	c.eventually("the pool's copy of the image is gone", func() bool { return c.on("a", "ls", "-A", localPool("a")) == ".drover-pool-id" })
}
