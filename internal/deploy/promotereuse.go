package deploy

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
)

// otherClusterTimeout is how long a build waits to hear what another cluster has.
const otherClusterTimeout = 2 * time.Second

// otherEnvironments finds images that a plain `up` need not build. It reads nothing until one would
// be built, asks the user nothing, and passes over an environment that it cannot read.
type otherEnvironments struct {
	ctx  context.Context
	own  *target.App
	apps func() []*target.App
	// near lists the environments on this cluster, and far lists those on other clusters.
	near, far func() []*environment

	mu     sync.Mutex
	opened []*environment
}

func newOtherEnvironments(ctx context.Context, own *target.App) *otherEnvironments {
	o := &otherEnvironments{ctx: ctx, own: own}
	o.apps = sync.OnceValue(o.resolve)
	o.near = sync.OnceValue(func() []*environment { return o.readAll(true) })
	o.far = sync.OnceValue(func() []*environment { return o.readAll(false) })
	return o
}

func (o *otherEnvironments) close() {
	for _, e := range o.opened {
		e.close()
	}
}

// offers lists the images of the kept releases, newest first. Other clusters are not asked about
// uncommitted inputs: they hardly ever have them, and each edit would wait for the answer.
func (o *otherEnvironments) offers(name string, dirty bool) iter.Seq[ship.Offer] {
	groups := []func() []*environment{o.near}
	if !dirty {
		groups = append(groups, o.far)
	}
	return func(yield func(ship.Offer) bool) {
		for _, group := range groups {
			for _, e := range group() {
				if mayReuse(o.own.Config, e.session.App.Config, name) && !o.yieldImages(e, name, yield) {
					return
				}
			}
		}
	}
}

func (o *otherEnvironments) yieldImages(e *environment, name string, yield func(ship.Offer) bool) bool {
	seen := map[string]bool{}
	for _, record := range slices.Backward(e.history) {
		image, found := record.Image(name)
		if key := image.Ref + " " + image.Inputs.String(); found && record.Parts > 0 && !seen[key] {
			seen[key] = true
			if !yield(e.offer(o.ctx, record, image)) {
				return false
			}
		}
	}
	return true
}

// mayReuse reports whether the hash of the inputs says enough about an image and its bases in two
// environments. It leaves out the values of build secrets, which may differ even if they come from the
// same variable, and it leaves out which ssh keys a build gets.
func mayReuse(a, b *config.Config, name string) bool {
	ours, theirs := a.Images[name], b.Images[name]
	if len(ours.Secrets)+len(theirs.Secrets) > 0 || !slices.Equal(ours.SSH, theirs.SSH) {
		return false
	}
	for _, base := range ours.ImageContexts {
		if !mayReuse(a, b, base) {
			return false
		}
	}
	return true
}

func (o *otherEnvironments) resolve() (apps []*target.App) {
	file := o.own.Project.File
	names := file.Environments()
	if file.DefaultEnvironment() == "" {
		names = append(names, "")
	}
	for _, name := range names {
		if name == o.own.Config.Environment {
			continue
		}
		if other, err := o.own.OtherEnvironment(o.ctx, name); err != nil {
			o.passOver(name, err)
		} else {
			apps = append(apps, other)
		}
	}
	return apps
}

func (o *otherEnvironments) readAll(near bool) []*environment {
	apps := o.apps()
	found := make([]*environment, len(apps))
	var reading sync.WaitGroup
	for i, other := range apps {
		if sameCluster(o.own, other) != near {
			continue
		}
		reading.Go(func() {
			var err error
			if found[i], err = o.read(other); err != nil {
				o.passOver(other.Config.Environment, err)
			}
		})
	}
	reading.Wait()
	found = slices.DeleteFunc(found, func(e *environment) bool { return e == nil })
	o.mu.Lock()
	defer o.mu.Unlock()
	o.opened = append(o.opened, found...)
	return found
}

func (o *otherEnvironments) read(other *target.App) (*environment, error) {
	cluster, err := other.Cluster()
	if err != nil {
		return nil, err
	}
	ctx := o.ctx
	if own, _ := o.own.Cluster(); own.Context != cluster.Context {
		// A login plugin may open a browser, and heeds no deadline.
		if cluster.Config.ExecProvider != nil || cluster.Config.AuthProvider != nil {
			return nil, errors.New("its context logs in through a plugin")
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, otherClusterTimeout)
		defer cancel()
	}
	e, err := readEnvironment(ctx, o.own, other)
	if err == nil {
		e.fleet.StopPrompts()
	}
	return e, err
}

func (o *otherEnvironments) passOver(name string, err error) {
	o.own.Console.Verbose("shipit", fmt.Sprintf("no image is reused from the environment %q: %v", name, err))
}
