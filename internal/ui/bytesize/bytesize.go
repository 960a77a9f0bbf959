// Package bytesize writes sizes in one way for all output and errors.
package bytesize

import (
	"fmt"
	"strings"
)

// Format writes a size in decimal units: 512 B, 4 kB, 1.2 MB.
func Format(n int64) string {
	if n < 1000 {
		return fmt.Sprintf("%d B", n)
	}
	units := []string{"kB", "MB", "GB", "TB", "PB", "EB"}
	value := float64(n) / 1000
	for value >= 999.5 {
		value, units = value/1000, units[1:]
	}
	if value >= 9.95 {
		return fmt.Sprintf("%.0f %s", value, units[0])
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + " " + units[0]
}
