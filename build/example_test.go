package build_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/shipit-k8s/shipit/build"
)

func Example() {
	build.ServeEmbedded() // first of all in main

	ctx := context.Background()
	store, err := build.OpenStore(".cache")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close() }()
	builder, err := build.Connect(ctx, build.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = builder.Close() }()

	image, err := builder.Build(ctx, build.Spec{Name: "shop/api", Context: "services/api"}, store, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(builder, "built", image.Digest)
}

func ExampleStore_Inputs() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte("FROM scratch\nCOPY src/ /app/\n"), 0o644); err != nil {
		log.Fatal(err)
	}
	store, err := build.OpenStore(filepath.Join(dir, ".cache"))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close() }()

	inputs, err := store.Inputs(context.Background(), build.Spec{Name: "app", Context: dir}, build.InputOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(inputs.Reads(filepath.Join(dir, "src/main.go")), inputs.Reads(filepath.Join(dir, "README.md")))
	// Output: true false
}
