// Package e2e holds the tests that drive the shipit binary. docs/testing.md says how to run them.
package e2e

import (
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
