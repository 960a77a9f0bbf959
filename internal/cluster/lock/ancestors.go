package lock

import (
	"fmt"
	"os"
)

// checkNotAncestor refuses to wait for a holder whose hook has started this process: each would wait for the other.
func (h Holder) checkNotAncestor() error {
	if h.Processes == "" || h.Processes != processSpace() {
		return nil
	}
	for pid := os.Getppid(); pid > 0; pid = parentOf(pid) {
		if pid == h.PID {
			return fmt.Errorf("this command runs in a hook of `shipit %s`, which holds the lock until the hook has ended\n"+
				"  run it after that command, for example from a task that calls both", h.Command)
		}
	}
	return nil
}
