package lock

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// processSpace identifies this boot of this machine. macOS has no PID namespaces.
func processSpace() string {
	boot, err := syscall.Sysctl("kern.bootsessionuuid")
	if err != nil {
		return ""
	}
	return boot
}

// parentOf returns the ID of a process's parent, or 0 if that is unknown.
func parentOf(pid int) int {
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return 0
	}
	return int(info.Eproc.Ppid)
}
