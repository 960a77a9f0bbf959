//go:build linux

// This program is the first process of a container whose image has `sync: restart`, while `dev` runs. It runs the
// container's program with its own user, environment, folder and files, passes signals on, and exits as the program
// does. While `dev` is attached, it starts the program again on request, and outlives one that has ended.
//
// It uses package syscall for sockets, since package net would double its size.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/shipit-k8s/shipit/internal/supervisor/protocol"
)

// cannotRun is the status with which containerd reports a program that it cannot start.
const cannotRun = 128

func main() {
	err := errors.New("this program is for `shipit dev` to run")
	switch mode := append(os.Args, "")[1]; mode {
	case protocol.Attach:
		err = attach()
	case protocol.RunCommand:
		err = supervise(os.Args[2:])
	case protocol.RunImage:
		var command []string
		if command, err = imageCommand(os.Args[2:]); err == nil {
			err = supervise(command)
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "shipit:", err)
		os.Exit(cannotRun)
	}
}

func imageCommand(arguments []string) ([]string, error) {
	entrypoint, err := readWords(protocol.EntrypointPath)
	if err == nil && len(arguments) == 0 {
		arguments, err = readWords(protocol.CmdPath)
	}
	return append(entrypoint, arguments...), err
}

func readWords(path string) ([]string, error) {
	text, err := os.ReadFile(path)
	words := strings.Split(string(text), "\x00")
	return words[:len(words)-1], err
}
