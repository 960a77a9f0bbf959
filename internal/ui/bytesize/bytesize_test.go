package bytesize

import "testing"

func TestFormat(t *testing.T) {
	for n, want := range map[int64]string{0: "0 B", 999: "999 B", 4000: "4 kB", 4240: "4.2 kB", 1_040_000: "1 MB", 169e6: "169 MB", 1<<63 - 1: "9.2 EB"} {
		if got := Format(n); got != want {
			t.Errorf("%d is %s, not %s", n, got, want)
		}
	}
}
