package lock

import (
	"os"
	"testing"
)

func TestALockOfAnAncestorIsNotWaitedFor(t *testing.T) {
	if got := parentOf(os.Getpid()); got != os.Getppid() {
		t.Errorf("the parent is %d, want %d", got, os.Getppid())
	}
	holder := Self("up")
	if err := holder.checkNotAncestor(); err != nil {
		t.Errorf("this process: %v", err)
	}
	holder.PID = os.Getppid()
	if holder.checkNotAncestor() == nil {
		t.Error("the parent's lock is waited for")
	}
	holder.Processes = "another machine"
	if err := holder.checkNotAncestor(); err != nil {
		t.Errorf("the same PID on another machine: %v", err)
	}
}
