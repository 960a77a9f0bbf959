package build

import (
	"context"
	"io/fs"
	"maps"

	"github.com/moby/buildkit/exporter/containerimage/exptypes"
	dockerfile "github.com/moby/buildkit/frontend/dockerfile/builder"
	gateway "github.com/moby/buildkit/frontend/gateway/client"
	"github.com/moby/buildkit/solver/pb"
	fstypes "github.com/tonistiigi/fsutil/types"
)

// frontend runs BuildKit's Dockerfile frontend in this process and not in the builder. That way
// the Dockerfile means the same to every builder, however old, as it does to Inputs; and neither it
// nor its ignore file has to be sent over and read back, which is a good part of a small build.
type frontend struct {
	gateway.Client
	log   *buildLog
	files memoryFS
	rules cacheRules
}

func (f frontend) build(ctx context.Context, c gateway.Client) (*gateway.Result, error) {
	opts := c.BuildOpts()
	name := opts.Opts["filename"]
	f.Client, f.files = c, maps.Clone(f.files)
	f.files[name] = completePlatforms(f.files[name], opts)
	result, err := dockerfile.Build(ctx, f)
	if err != nil {
		return nil, err
	}
	if err := f.addCaches(ctx, result); err != nil {
		return nil, err
	}
	f.log.useBases(ctx, result)
	if config := result.Metadata[exptypes.ExporterImageConfigKey]; opts.Opts["platform"] == "" && config != nil {
		result.Metadata[exptypes.ExporterPlatformsKey], err = imagePlatform(config)
	}
	return result, err
}

func (f frontend) Solve(ctx context.Context, req gateway.SolveRequest) (*gateway.Result, error) {
	var op pb.Op
	// The definition of a single source has two entries: the source and a final marker.
	if def := req.Definition.GetDef(); len(def) == 2 && op.UnmarshalVT(def[0]) == nil &&
		op.GetSource().GetIdentifier() == "local://"+localDockerfile {
		result := gateway.NewResult()
		result.SetRef(memoryRef{files: f.files})
		return result, nil
	}
	f.log.locate(req.Definition.GetSource())
	return f.Client.Solve(ctx, req)
}

// memoryRef answers the two calls that the frontend makes to read its Dockerfile.
type memoryRef struct {
	gateway.Reference
	files memoryFS
}

func (r memoryRef) StatFile(_ context.Context, req gateway.StatRequest) (*fstypes.Stat, error) {
	if _, ok := r.files[req.Path]; !ok {
		return nil, fs.ErrNotExist
	}
	return r.files.stat(req.Path), nil
}

func (r memoryRef) ReadFile(_ context.Context, req gateway.ReadRequest) ([]byte, error) {
	data, ok := r.files[req.Filename]
	if !ok {
		return nil, fs.ErrNotExist
	}
	return data, nil
}
