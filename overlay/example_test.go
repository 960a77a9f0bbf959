package overlay_test

import (
	"context"
	"fmt"
	"log"

	"github.com/shipit-k8s/shipit/overlay"
)

func Example() {
	ctx := context.Background()
	o, err := overlay.Load(ctx, "testdata/shop", []string{"shop/api"})
	if err != nil {
		log.Fatal(err)
	}
	objects, err := o.Objects(ctx, map[string]string{"shop/api": "shop/api:1ded273"})
	if err != nil {
		log.Fatal(err)
	}
	for _, object := range objects {
		fmt.Println(object.GetNamespace(), object.GetName(), object.Object["spec"])
	}
	// Output: shop api map[containers:[map[image:shop/api:1ded273 name:app]]]
}
