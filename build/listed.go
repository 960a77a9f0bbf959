package build

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/build/internal/inputs"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

// Listing is what something other than a Dockerfile is made from, as its user has listed it.
type Listing struct {
	// Recipe is all that counts besides files and platforms, such as the text of a command.
	Recipe    []string
	Platforms []ocispec.Platform
	// Dir is the folder from which the files are named in the hash. They may be outside it.
	Dir string
	// Include and Exclude are absolute paths, with wildcards as in .dockerignore. No .git is included.
	Include, Exclude []string
	// Omit and OmitUnlessNamed are as in [Spec].
	Omit, OmitUnlessNamed []string
}

// listedFingerprint is what the Hash of listed inputs is the hash of. Any change to it needs a new version.
type listedFingerprint struct {
	Version   int
	Recipe    [][]byte // JSON would mangle a string that is not UTF-8
	Platforms []ocispec.Platform
	Trees     []digest.Digest
}

// ListedInputs is [Store.Inputs] for a listing. Every file counts as named. It is an error if an entry of Include
// matches nothing, since after a typing error no change would ever be noticed.
func (s *Store) ListedInputs(ctx context.Context, l Listing, opts InputOptions) (*Inputs, error) {
	fp := listedFingerprint{Version: 1, Platforms: distinct(l.Platforms)}
	for _, text := range l.Recipe {
		fp.Recipe = append(fp.Recipe, []byte(text))
	}
	in := &Inputs{Certain: true}
	in.named = sync.OnceValue(in.Files)
	for _, pattern := range l.Include {
		request := s.listedRequest(l, pattern, opts)
		tree, err := s.scanner.Scan(ctx, request)
		if err != nil {
			return nil, err
		}
		if len(tree.Entries) == 0 {
			relative, _ := filepath.Rel(l.Dir, pattern) // both are absolute
			return nil, fmt.Errorf("%s matches no file\n  the paths under inputs are relative to deploy.yaml", relative)
		}
		in.trees = append(in.trees, rootedTree{Tree: tree, root: request.Root, realRoot: request.Root})
		fp.Trees = append(fp.Trees, tree.Sum)
	}
	data, err := json.Marshal(fp)
	in.Hash = digest.FromBytes(data)
	return in, err
}

// listedRequest scans one pattern from Dir, or from the nearest folder above that has the pattern in it.
func (s *Store) listedRequest(l Listing, pattern string, opts InputOptions) inputs.Request {
	root := realpath.Resolve(l.Dir)
	for !realpath.Within(root, pattern) && root != filepath.Dir(root) {
		root = filepath.Dir(root)
	}
	unnamed := slices.DeleteFunc(slices.Clone(l.OmitUnlessNamed), func(path string) bool { return path == pattern })
	request := inputs.Request{
		Root: root, Ignore: []string{"**/.git"}, Omit: s.omitted(root, slices.Concat(l.Omit, unnamed)),
		Replace: replacements(root, opts),
	}
	request.Source.Path, _ = below(root, pattern)
	for _, excluded := range l.Exclude {
		if relative, inside := below(root, excluded); inside {
			request.Ignore = append(request.Ignore, relative)
		}
	}
	return request
}
