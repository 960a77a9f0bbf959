// Package bytesize writes sizes in one way for all output and errors.
package bytesize

import (
	"strings"

	"github.com/docker/go-units"
)

var decimalUnits = []string{"B", "kB", "MB", "GB", "TB", "PB", "EB"}

// Format writes a size in decimal units: 512 B, 4 kB, 1.2 MB.
func Format(n int64) string {
	if twoDigits := units.CustomSize("%.2g %s", float64(n), 1000, decimalUnits); !strings.Contains(twoDigits, "e+") {
		return twoDigits
	}
	return units.CustomSize("%.0f %s", float64(n), 1000, decimalUnits)
}
