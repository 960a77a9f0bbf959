package importer_test

import (
	"context"
	"log"
	"net"

	"github.com/containerd/containerd/v2/core/content"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/importer"
)

// Import an image into the containerd of this machine, and remove the owner's older ones.
func Example() {
	var (
		image ocispec.Descriptor // a manifest or an index, as package build returns
		store content.Provider   // where its blobs are
	)
	ctx := context.Background()
	dial := func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", "/run/containerd/containerd.sock")
	}
	node, err := importer.Connect(ctx, dial, importer.Options{Owner: "shop", Platform: ocispec.Platform{OS: "linux", Architecture: "arm64"}})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = node.Close() }()

	if err := node.Tag(ctx, "shop/api:1ded273", image, store); err != nil {
		log.Print(err)
		return
	}
	removed, err := node.Retain(ctx, []string{"shop/api:1ded273"})
	log.Print(removed, err)
}
