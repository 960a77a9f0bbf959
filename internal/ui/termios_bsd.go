//go:build !linux

package ui

import "golang.org/x/sys/unix"

const getMode, setMode, setModeAndDropInput = unix.TIOCGETA, unix.TIOCSETA, unix.TIOCSETAF
