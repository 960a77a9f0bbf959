package ui

import "golang.org/x/sys/unix"

const getMode, setMode, setModeAndDropInput = unix.TCGETS, unix.TCSETS, unix.TCSETSF
