package main

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
)

// firstCollection is more than a deploy with nothing to do allocates in all.
const firstCollection = 48 << 20

// deferCollection puts the first garbage collection off, which saves such a deploy a fifth of its
// processor time. After that one, the collector is back to its defaults.
func deferCollection() {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	percent := debug.SetGCPercent(-1)
	debug.SetMemoryLimit(firstCollection)
	runtime.AddCleanup(new([64]byte), func(percent int) {
		debug.SetGCPercent(percent)
		debug.SetMemoryLimit(math.MaxInt64)
	}, percent)
}
