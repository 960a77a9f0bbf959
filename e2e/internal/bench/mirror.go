package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"
)

const (
	mirrorCase = "mirror"
	// mirrorTarget is the most that a first deploy may send, as a multiple of the images' size.
	mirrorTarget = 2.2
)

// sharingNodes leave out node2, whose containerd is too old for Spegel.
var sharingNodes = []string{"node1", "node3", "node4", "node5", "node6"}

func isMirror(s step) bool { return s.scenario == mirrorCase }

// mirrorRound measures a first deploy to five nodes that run Spegel.
func mirrorRound(tools []string, s step, all results) (err error) {
	if _, err := run("", "kubectl", "cordon", "node2"); err != nil {
		return err
	}
	defer func() {
		_, uncordon := run("", "kubectl", "uncordon", "node2")
		err = errors.Join(err, uncordon, lab("spegel", "off", "node1"), eachAddedNode("remove"))
	}()
	if err := eachAddedNode("add"); err != nil {
		return err
	}
	if err := lab(append([]string{"spegel", "on"}, sharingNodes...)...); err != nil {
		return err
	}
	return withApps(tools, func(apps []*app) error {
		i := slices.Index(tools, shipit)
		if i < 0 {
			return s.take(apps, all)
		}
		if _, err := run(apps[i].dir, "sh", "-ec", `echo "mirror: true" >>deploy.yaml; git commit -qam "Share the images"`); err != nil {
			return err
		}
		if err := s.take(apps, all); err != nil {
			return err
		}
		measured := all[series{s.link, mirrorCase, shipit}]
		for _, node := range sharingNodes { // so that the bytes are those of a deploy which reached all five
			size, err := apps[i].imageSize(node)
			if err != nil {
				return err
			}
			measured[len(measured)-1].imageSize = size
		}
		return nil
	})
}

func eachAddedNode(command string) error {
	var group errgroup.Group
	for _, node := range sharingNodes[1:] {
		group.Go(func() error { return lab(command, node) })
	}
	return group.Wait()
}

// imageSize adds up the compressed layers of the images that the app's Deployments name, each layer once.
// The node must have those images.
func (a *app) imageSize(node string) (total int64, err error) {
	refs, err := run("", "kubectl", "-n", a.name, "get", "deployments", "-o", "jsonpath={.items[*].spec.template.spec.containers[*].image}")
	if err != nil {
		return 0, err
	}
	sizes := map[digest.Digest]int64{}
	for ref := range strings.FieldsSeq(refs) {
		text, err := run("", labScript, "on", node, "sh", "-ec",
			`ctr -n k8s.io content get "$(ctr -n k8s.io images list "name==$0" | awk 'NR == 2 { print $3 }')"`, ref)
		if err != nil {
			return 0, fmt.Errorf("%s lacks %s: %w", node, ref, err)
		}
		var manifest ocispec.Manifest
		if err := json.Unmarshal([]byte(text), &manifest); err != nil {
			return 0, err
		}
		for _, layer := range manifest.Layers {
			sizes[layer.Digest] = layer.Size
		}
	}
	for _, size := range sizes {
		total += size
	}
	return total, nil
}
