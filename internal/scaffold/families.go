package scaffold

import (
	"cmp"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/overlay"
)

// family is a group of sources of one kind in one folder tree. A project may have several families,
// which are either parts of the app or other ways to deploy it.
type family struct {
	kind     sourceKind
	root     string
	sources  []*source
	evidence evidence
	labelled bool
	own      []string // the project's own images that it runs, without registry and account
}

// families groups the sources, and puts first the family that is likeliest to be the app.
func (p *project) families(sources []*source) (families []*family) {
	own := p.ownImages(sources)
	for _, s := range sources {
		root := p.rootOf(s)
		at := slices.IndexFunc(families, func(f *family) bool { return f.kind == s.kind && f.root == root })
		if at < 0 {
			at, families = len(families), append(families, &family{kind: s.kind, root: root})
		}
		f := families[at]
		f.sources = append(f.sources, s)
		if s.runsPods() {
			f.evidence, f.labelled = max(f.evidence, s.evidence), f.labelled || s.label != ""
		}
		f.own = appendNew(f.own, lastParts(filter(s.images, own))...)
	}
	slices.SortStableFunc(families, func(a, b *family) int {
		return cmp.Or(
			trueFirst(len(a.own) > 0, len(b.own) > 0),
			trueFirst(runPods(a.sources), runPods(b.sources)),
			trueFirst(a.evidence == configured, b.evidence == configured),
			trueFirst(a.usable(), b.usable()),
			trueFirst(a.labelled && a.kind == kustomization, b.labelled && b.kind == kustomization),
			cmp.Compare(b.evidence, a.evidence), trueFirst(a.named(), b.named()), cmp.Compare(a.kind, b.kind),
			cmp.Compare(len(b.own), len(a.own)),
		)
	})
	return families
}

// usable reports whether a source of the family renders, or at least names one of the project's images in its text.
func (f *family) usable() bool {
	return slices.ContainsFunc(f.sources, func(s *source) bool {
		namesOwn := s.kind != plainFile && overlap(lastParts(filter(s.images, validImage)), f.own)
		return s.runsPods() && (s.err == nil || namesOwn)
	})
}

// named reports whether the family has a real name, and not only placeholders, for any of the project's images.
func (f *family) named() bool { return slices.ContainsFunc(f.own, validImage) }

func lastParts(images []string) []string { return mapped(images, path.Base) }

// ownImages returns a test for the project's own images. They are the images that match a Dockerfile's name.
// If none does, they are the images that look like the project's, and failing that, all that could be built.
func (p *project) ownImages(sources []*source) func(name string) bool {
	var all []string
	for _, s := range sources {
		all = appendNew(all, s.images...)
	}
	own := filter(all, func(name string) bool {
		best := p.candidates(&image{name: name})
		return len(best) > 0 && best[0].quality >= byPart || buildable(name) && p.namedForProject(name)
	})
	if len(own) == 0 {
		own = filter(all, func(name string) bool { return p.looksOwn(&image{name: name}) })
	}
	if len(own) == 0 {
		own = filter(all, buildable)
	}
	return func(name string) bool { return slices.Contains(own, name) || !validImage(name) }
}

// chooseSources takes the likeliest family, and those sources of the other families that add to it.
func (p *project) chooseSources(sources []*source) []*source {
	families := p.families(sources)
	if len(families) == 0 || !runPods(families[0].sources) {
		return nil
	}
	first := families[0]
	chosen, own := p.withoutStrays(first), first.own
	var others, unrelated []*source
	for _, f := range families[1:] {
		fitting := filter(f.sources, func(s *source) bool { return !conflicts(chosen, s) })
		separate := f.kind != first.kind || f.labelled || first.labelled
		repeats := runPods(without(f.sources, fitting)) ||
			overlap(f.own, own) && (separate || len(without(f.own, own)) == 0)
		switch {
		case repeats && !slices.ContainsFunc(fitting, func(s *source) bool { return s.evidence == configured }):
			others = append(others, filter(f.sources, (*source).runsPods)...)
		case len(f.own) > 0 && !f.named() && first.named() && f.kind != first.kind && f.evidence < scripted:
			unrelated = append(unrelated, f.sources...) // only an image's name could show that it is the same app
		case !repeats && (len(f.own) > 0 && f.usable() ||
			f.kind == first.kind && filepath.Base(f.root) == filepath.Base(first.root)):
			chosen, own = append(chosen, p.withoutStrays(f)...), appendNew(own, f.own...)
		default:
			needed := f.neededBy(chosen, fitting)
			chosen, unrelated = append(chosen, needed...), append(unrelated, without(f.sources, needed)...)
		}
	}
	p.leaveOut(others, "they deploy the same app in another way")
	p.leaveOutUnneeded(unrelated)
	return chosen
}

// neededBy picks from a family that runs none of the project's images, such as a database's chart. If it takes a
// source for one environment, it also takes the versions of that source for the other environments.
// fitting are its sources that do not conflict with the app.
func (f *family) neededBy(app, fitting []*source) []*source {
	var needed []*source
	for _, s := range fitting {
		users := slices.Concat(app, needed) // a database that is taken may in turn need a claim
		wanted := s.evidence >= scripted || provides(f.sources, s, users)
		if wanted && s.err == nil && !conflicts(needed, s) {
			needed = append(needed, s)
		}
	}
	return filter(fitting, func(s *source) bool {
		return slices.ContainsFunc(needed, func(other *source) bool {
			return other == s || other.label != s.label && conflicts([]*source{other}, s)
		})
	})
}

func (p *project) withoutStrays(f *family) []*source {
	// A chart is one source for each of its values files, and is stray only if all of them are.
	strays := filter(f.sources, func(s *source) bool {
		versions := filter(f.sources, func(other *source) bool { return other.path == s.path })
		return len(filter(versions, f.isStray)) == len(versions)
	})
	p.leaveOutUnneeded(strays)
	return without(f.sources, strays)
}

// isStray reports whether a source's folder is not part of the app, such as roles for CI or a cluster add-on.
func (f *family) isStray(s *source) bool {
	runsOwn := func(s *source) bool { return overlap(lastParts(s.images), f.own) }
	folder := filter(f.sources, func(other *source) bool { return other.dir() == s.dir() })
	others := without(f.sources, folder)
	app := filter(others, runsOwn)
	switch {
	case slices.ContainsFunc(folder, runsOwn):
		return false
	case len(app) > 0 && slices.ContainsFunc(folder, func(part *source) bool { return provides(folder, part, app) }):
		return false
	case len(app) > 0 && elsewhere(folder, app) && s.evidence < configured:
		return true
	case s.evidence >= scripted:
		return false
	case s.kind != plainFile && s.err != nil && len(s.images) == 0:
		return s.label == "" && slices.ContainsFunc(others, func(other *source) bool { return len(other.images) > 0 })
	}
	return !slices.ContainsFunc(folder, func(part *source) bool {
		return part.runsPods() || part.evidence == mentioned || provides(folder, part, others) ||
			slices.ContainsFunc(part.objects, func(o *manifest.Object) bool {
				isRole := strings.Contains(o.GetKind(), "Role") || o.GetKind() == "ServiceAccount"
				return s.kind == plainFile && !isRole || isRoute(o)
			})
	})
}

// elsewhere reports whether sources name namespaces, and none of them is the app's.
// shop-db counts as shop's if it runs only well-known images, such as a database's.
func elsewhere(sources, app []*source) bool {
	namespaces := func(sources []*source) (names []string) {
		for _, s := range sources {
			names = append(names, s.stated.Namespace)
			if s.err != nil && s.kind == kustomization {
				names = append(names, overlay.StatedNamespace(s.path))
			}
		}
		for _, o := range objectsOf(sources) {
			names = append(names, o.GetNamespace())
		}
		return without(names, []string{"", "default"})
	}
	own := namespaces(sources)
	wellKnown := !slices.ContainsFunc(sources, func(s *source) bool {
		return s.err != nil || slices.ContainsFunc(s.images, buildable)
	})
	return len(own) > 0 && !slices.ContainsFunc(namespaces(app), func(apps string) bool {
		return slices.ContainsFunc(own, func(name string) bool {
			rest, derived := strings.CutPrefix(name, apps+"-")
			isVersion := overlap(words(rest), slices.Concat(environmentWords, variants))
			return name == apps || derived && wellKnown && !isVersion
		})
	})
}

// provides reports whether a source defines an object that the users refer to and do not define.
// For a source that runs pods, the files beside it count too, since its Service may be in one of them.
func provides(siblings []*source, s *source, users []*source) bool {
	objects, offered := objectsOf(users), s.objects
	if s.runsPods() {
		offered = objectsOf(filter(siblings, func(other *source) bool {
			return other.dir() == s.dir() && other.label == s.label
		}))
	}
	needed := namedBy(objects)
	for _, user := range users {
		needed = append(needed, "Namespace/"+user.stated.Namespace)
	}
	return slices.ContainsFunc(offered, func(o *manifest.Object) bool {
		return slices.Contains(needed, kindAndName(o)) && !defines(objects, kindAndName(o))
	})
}

func objectsOf(sources []*source) (objects []*manifest.Object) {
	for _, s := range sources {
		objects = append(objects, s.objects...)
	}
	return objects
}

func kindAndName(o *manifest.Object) string { return o.GetKind() + "/" + o.GetName() }

// defines reports whether any of the objects has a kind and name, in the form of kindAndName.
func defines(objects []*manifest.Object, name string) bool {
	return slices.ContainsFunc(objects, func(o *manifest.Object) bool { return kindAndName(o) == name })
}

// namedBy lists the objects that the given ones refer to, in the form of kindAndName.
// Any word in a variable, ConfigMap or Secret may be the host name of a Service.
func namedBy(objects []*manifest.Object) (names []string) {
	hosts := func(text string) {
		separates := func(c rune) bool { return strings.ContainsRune(":/@.,= \n\"", c) }
		for _, word := range strings.FieldsFunc(text, separates) {
			names = append(names, "Service/"+word)
		}
	}
	for _, o := range objects {
		names = append(names, "Namespace/"+o.GetNamespace())
		if manifest.KeyOf(o).Is(manifest.ConfigMap, manifest.Secret) {
			for _, value := range manifest.Data(o) {
				hosts(value)
			}
		}
		template := manifest.Template(o)
		if template == nil {
			continue
		}
		for _, key := range manifest.Needs("", &template.Spec) {
			names = append(names, key.Kind+"/"+key.Name)
		}
		for _, volume := range template.Spec.Volumes {
			if claim := volume.PersistentVolumeClaim; claim != nil {
				names = append(names, "PersistentVolumeClaim/"+claim.ClaimName)
			}
		}
		for _, container := range template.Spec.Containers {
			for _, variable := range container.Env {
				hosts(variable.Value)
			}
		}
	}
	return names
}

// conflicts reports whether a source cannot be deployed together with the others.
func conflicts(others []*source, s *source) bool {
	return slices.ContainsFunc(others, func(other *source) bool {
		if other.path == s.path {
			return true
		}
		sameBase := other.err != nil || s.err != nil || overlap(other.files, s.files)
		if sameBase && overlap(lastParts(filter(other.images, buildable)), lastParts(s.images)) &&
			(s.kind != plainFile || other.kind != plainFile) {
			return true
		}
		return slices.ContainsFunc(s.objects, func(a *manifest.Object) bool {
			return slices.ContainsFunc(other.objects, func(b *manifest.Object) bool { return sameObject(a, b) })
		})
	})
}

// sameObject reports whether two objects are versions of one. A workload with the same name in another namespace
// counts, since it belongs to another environment. A Namespace never does, since many files repeat it.
func sameObject(a, b *manifest.Object) bool {
	if a.GetName() != b.GetName() || a.GetKind() != b.GetKind() || manifest.KeyOf(a).Is(manifest.Namespace) {
		return false
	}
	inAny := a.GetNamespace() == "" || b.GetNamespace() == ""
	return inAny || a.GetNamespace() == b.GetNamespace() || manifest.Template(a) != nil
}
