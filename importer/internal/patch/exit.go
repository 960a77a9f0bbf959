package patch

// The exit statuses of the program on the node. Its output is not collected. Go itself uses 2.
const (
	ExitUsage = 10 + iota
	ExitIngest
	ExitBase
	ExitAssemble
	ExitNoPatch
)
