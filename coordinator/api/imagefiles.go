package api

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/state"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	removalTimeout = 30 * time.Second
	// uploadProtection is how long an uploaded file is kept while its caller has yet to apply an Image for it.
	uploadProtection = time.Hour
)

// imageFiles decides, on the leader, when hosts may delete an image's file.
//
// A file is known by its checksum, so imports, copies and Images may all share one. Whoever is about
// to store a file holds its checksum, and files are deleted only when the last holder lets go and no
// Image has that checksum. Nothing is deleted merely for lack of an Image: a restored cluster lacks
// the Images that are newer than its snapshot.
type imageFiles struct {
	router *router

	mu   sync.Mutex
	held map[string]*heldFile
	// unnamed has the time of each upload for which no Image has been applied yet.
	unnamed map[string]time.Time
}

type heldFile struct {
	holders int
	// hosts will delete the file, unless it turns out to be needed.
	hosts []string
	// removal is non-nil while the hosts are being told to delete it, and is closed afterwards.
	removal chan struct{}
}

func newImageFiles(r *router) *imageFiles {
	return &imageFiles{router: r, held: map[string]*heldFile{}, unnamed: map[string]time.Time{}}
}

// hold keeps the files with a checksum from being deleted until release. It waits for a removal that has begun.
func (f *imageFiles) hold(sum string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.held[sum] != nil && f.held[sum].removal != nil {
		removal := f.held[sum].removal
		f.mu.Unlock()
		<-removal
		f.mu.Lock()
	}
	if f.held[sum] == nil {
		f.held[sum] = new(heldFile)
	}
	f.held[sum].holders++
}

func (f *imageFiles) isHeld(sum string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.held[sum] != nil
}

// release ends a hold that was taken in a term. The hosts delete the file unless something needs it.
func (f *imageFiles) release(term *leader.Term, sum string, hosts []string) {
	f.mu.Lock()
	file := f.held[sum]
	file.holders--
	file.hosts = append(file.hosts, hosts...)
	if file.holders > 0 {
		f.mu.Unlock()
		return
	}
	file.removal = make(chan struct{})
	awaitsName := time.Since(f.unnamed[sum]) < uploadProtection
	f.mu.Unlock()

	if len(file.hosts) > 0 && !awaitsName {
		f.removeUnlessNamed(term, sum, slices.Compact(slices.Sorted(slices.Values(file.hosts))))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.held, sum)
	close(file.removal)
}

// removeUnlessNamed has hosts delete a file that no Image refers to. The file stays on a host that does not answer. It stays
// on all if the term is over, because the next leader may need it. Either costs only space.
func (f *imageFiles) removeUnlessNamed(term *leader.Term, sum string, hosts []string) {
	s, err := term.Read()
	if err != nil || f.router.office.Current() != term {
		return
	}
	for image := range state.All[*droverv1.Image](s) {
		if image.GetSpec().GetSha256() == sum {
			return
		}
	}
	// This does not use the caller's context, because a cancelled call has to be cleaned up too.
	ctx, cancel := context.WithTimeout(context.Background(), removalTimeout)
	defer cancel()
	var removals sync.WaitGroup
	for _, host := range hosts {
		removals.Go(func() {
			if err := f.router.askAgent(s, host, "remove the image", func(agent nodev1.AgentServiceClient) error {
				_, err := agent.RemoveImage(ctx, &nodev1.RemoveImageRequest{Sha256: sum})
				return err
			}); err != nil {
				f.router.logger.Warn("an image's file is left behind", "sha256", sum, "error", err)
			}
		})
	}
	removals.Wait()
}

// awaitName protects the files of an upload until an Image is applied for them.
func (f *imageFiles) awaitName(sum string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.unnamed, func(_ string, since time.Time) bool { return time.Since(since) >= uploadProtection })
	f.unnamed[sum] = time.Now()
}

// noteApplied ends the protection of the uploads that some applied Images refer to.
func (f *imageFiles) noteApplied(objects []*droverv1.Object) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, o := range objects {
		delete(f.unnamed, o.GetImage().GetSpec().GetSha256())
	}
}

// remove has hosts delete the file of an Image that was deleted, unless something else needs it.
func (f *imageFiles) remove(term *leader.Term, sum string) {
	f.hold(sum)
	f.release(term, sum, hostNames(vmctl.Holders(f.router.replica.State(), sum)))
}

func hostNames(hosts []*state.Host) (names []string) {
	for _, h := range hosts {
		names = append(names, h.Name)
	}
	return names
}
