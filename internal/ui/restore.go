package ui

import "sync"

// modeChanges has a *func() for each change of the terminal's mode that may be in force, which undoes it.
var modeChanges sync.Map

// RestoreTerminal gives the terminal its usual mode back, for a process that is about to end without cleaning up. It
// does not wait for the display, which may be blocked.
func RestoreTerminal() {
	for key := range modeChanges.Range {
		if undo, ok := key.(*func()); ok {
			(*undo)()
		}
	}
}

// onAbruptExit has RestoreTerminal call undo, until forget is called.
func onAbruptExit(undo func()) (forget func()) {
	modeChanges.Store(&undo, nil)
	return func() { modeChanges.Delete(&undo) }
}
