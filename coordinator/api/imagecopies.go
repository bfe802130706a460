package api

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/state"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// copiesOfImage is how many hosts in service have each image, so that it outlives the loss of one.
	copiesOfImage = 2
	// copiesAtOnce keeps the loss of a host with many images from filling the network.
	copiesAtOnce = 2
	// maxSources limits the hosts that an agent is told to fetch from.
	maxSources = 8

	copyInterval = time.Second
	copyTimeout  = 2 * time.Hour
	// The wait after a failed copy doubles from the first of these to the second.
	firstCopyRetry, lastCopyRetry = 10 * time.Second, 10 * time.Minute

	zoneLabel = "topology.kubernetes.io/zone"
)

// safeForImages reports whether a host's copy counts. A cordoned host may be about to leave.
func safeForImages(h *state.Host) bool {
	return h.Ready() && h.Reported() && !h.Object.GetSpec().GetUnschedulable()
}

func hasImage(h *state.Host, sum string) bool {
	return h != nil && slices.Contains(h.Status().GetImages(), sum)
}

func haveImage(s *state.State, hosts []string, sum string) bool {
	return !slices.ContainsFunc(hosts, func(name string) bool { return !hasImage(s.Host(name), sum) })
}

// copyImage has a host fetch an image from one of the sources.
func (r *router) copyImage(ctx context.Context, s *state.State, spec *droverv1.ImageSpec, sources []*state.Host, target *state.Host) error {
	image := &nodev1.ImageSource{Spec: spec, Holders: map[string]string{}}
	for _, h := range sources {
		image.Holders[h.Name] = h.Status().GetAddress()
	}
	return r.askAgent(s, target.Name, "copy the image", func(agent nodev1.AgentServiceClient) error {
		_, err := agent.FetchImage(ctx, &nodev1.FetchImageRequest{Image: image})
		return err
	})
}

// shortage is an image that too few hosts in service have.
type shortage struct {
	image *droverv1.Image
	// sources are the ready hosts that have the image. safe are those of them whose copy counts.
	sources, safe []*state.Host
}

// shortages returns the images that need another copy and that some ready host has, those with the fewest copies first.
func shortages(s *state.State) (short []*shortage) {
	bySum := map[string]*shortage{}
	for image := range state.All[*droverv1.Image](s) {
		if sum := image.GetSpec().GetSha256(); bySum[sum] == nil {
			bySum[sum] = &shortage{image: image}
			short = append(short, bySum[sum])
		}
	}
	if len(short) == 0 {
		return nil
	}
	for h := range s.Hosts() {
		for _, sum := range h.Status().GetImages() {
			found := bySum[sum]
			if found == nil || len(found.safe) == copiesOfImage || !h.Ready() {
				continue
			}
			if safeForImages(h) {
				found.safe = append(found.safe, h)
			}
			if len(found.sources) < maxSources {
				found.sources = append(found.sources, h)
			}
		}
	}
	short = slices.DeleteFunc(short, func(one *shortage) bool { return len(one.safe) == copiesOfImage || len(one.sources) == 0 })
	slices.SortStableFunc(short, func(a, b *shortage) int { return cmp.Compare(len(a.safe), len(b.safe)) })
	return short
}

// target chooses the host for a new copy, or returns nil. It prefers the hosts on which the copy has failed least, and then
// those in a zone that has no safe copy.
func (one *shortage) target(s *state.State, failedOn map[string]int) *state.Host {
	var best []*state.Host
	least := 0
	for h := range s.Hosts() {
		if !safeForImages(h) || hasImage(h, one.image.GetSpec().GetSha256()) {
			continue
		}
		penalty := 2 * failedOn[h.Name]
		if slices.ContainsFunc(one.safe, func(holder *state.Host) bool { return zoneOf(holder) == zoneOf(h) }) {
			penalty++
		}
		if best == nil || penalty < least {
			best, least = []*state.Host{h}, penalty
		} else if penalty == least {
			best = append(best, h)
		}
	}
	if best == nil {
		return nil
	}
	return best[rand.N(len(best))]
}

func zoneOf(h *state.Host) string {
	zone, _ := h.Label(zoneLabel)
	return zone
}

// copyRetry spaces the attempts for one image.
type copyRetry struct {
	failedOn map[string]int
	wait     time.Duration
	due      time.Time
}

func (r copyRetry) afterFailure(host string, now time.Time) copyRetry {
	if r.failedOn == nil {
		r.failedOn = map[string]int{}
	}
	r.failedOn[host]++
	r.wait = min(max(2*r.wait, firstCopyRetry), lastCopyRetry)
	r.due = now.Add(r.wait)
	return r
}

// imageCopy is a copy that is under way.
type imageCopy struct {
	sum, target string
	sources     []string
	cancel      context.CancelFunc
	// err is set once it has ended.
	err error
}

// copier copies the images that are short of copies, for one term. It keeps nothing in the log: hosts report their images, so
// the next leader finds the same work.
type copier struct {
	files *imageFiles
	term  *leader.Term
	// These are by checksum.
	running map[string]*imageCopy
	retries map[string]copyRetry

	ended   chan *imageCopy
	workers sync.WaitGroup
}

// keepCopies runs a copier whenever this coordinator leads, until ctx ends.
func (f *imageFiles) keepCopies(ctx context.Context) {
	ticker := time.NewTicker(copyInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if term := f.router.office.Current(); term != nil {
			c := &copier{
				files:   f,
				term:    term,
				running: map[string]*imageCopy{},
				retries: map[string]copyRetry{},
				ended:   make(chan *imageCopy, copiesAtOnce),
			}
			c.run(ctx, ticker.C)
		}
	}
}

func (c *copier) run(ctx context.Context, ticks <-chan time.Time) {
	ctx, cancel := context.WithCancel(ctx)
	defer c.workers.Wait()
	defer cancel()
	// idleState is the last state that left nothing to do. It saves examining an idle cluster again.
	var idleState *state.State
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.term.Over():
			return
		case ended := <-c.ended:
			c.finish(ended)
		case <-ticks:
		}
		// A restored cluster does not know yet which hosts have what.
		if s := c.files.router.replica.State(); s != idleState && !s.Restoring() {
			idleState = nil
			if !c.review(ctx, s) {
				idleState = s
			}
		}
	}
}

// review begins the copies that are due, and reports whether any is under way or has to wait.
func (c *copier) review(ctx context.Context, s *state.State) (busy bool) {
	for _, running := range c.running {
		// If the target or every source has gone silent, the call would otherwise wait until its timeout.
		if !s.Host(running.target).Ready() || !slices.ContainsFunc(running.sources, func(name string) bool { return s.Host(name).Ready() }) {
			running.cancel()
		}
	}
	retries := map[string]copyRetry{}
	for _, one := range shortages(s) {
		sum := one.image.GetSpec().GetSha256()
		retries[sum] = c.retries[sum]
		if c.running[sum] != nil || len(c.running) == copiesAtOnce || time.Now().Before(retries[sum].due) || c.files.isHeld(sum) {
			busy = true
		} else if target := one.target(s, retries[sum].failedOn); target != nil {
			c.begin(ctx, s, one, target)
		}
	}
	c.retries = retries
	return busy || len(c.running) > 0
}

func (c *copier) begin(ctx context.Context, s *state.State, one *shortage, target *state.Host) {
	ctx, cancel := context.WithTimeout(ctx, copyTimeout)
	r, spec := c.files.router, one.image.GetSpec()
	running := &imageCopy{sum: spec.GetSha256(), target: target.Name, sources: hostNames(one.sources), cancel: cancel}
	c.running[running.sum] = running
	r.logger.Info("copying an image that has too few holders", "image", one.image.GetMetadata().GetName(), "to", target.Name)
	c.workers.Go(func() {
		defer func() { c.ended <- running }()
		defer cancel()
		targets := []string{target.Name}
		c.files.hold(running.sum)
		defer c.files.release(c.term, running.sum, targets) // the Image may be deleted meanwhile
		running.err = r.copyImage(ctx, s, spec, one.sources, target)
		if running.err != nil {
			return
		}
		// Until the target has reported it, the image would seem to need another copy.
		reported := func(s *state.State) bool { return haveImage(s, targets, running.sum) }
		if latest, err := r.await(ctx, reported); err != nil || !reported(latest) {
			running.err = errors.New(target.Name + " has fetched it, and has not reported that")
		}
	})
}

func (c *copier) finish(ended *imageCopy) {
	delete(c.running, ended.sum)
	if ended.err == nil {
		delete(c.retries, ended.sum)
		return
	}
	c.retries[ended.sum] = c.retries[ended.sum].afterFailure(ended.target, time.Now())
	c.files.router.logger.Warn("an image was not copied", "sha256", ended.sum, "retry_in", c.retries[ended.sum].wait, "error", ended.err)
}
