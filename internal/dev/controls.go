package dev

import "github.com/shipit-k8s/shipit/internal/dev/filesync"

// Request is something that the user asks of a running `dev` with a key.
type Request int

const (
	// Redeploy deploys the working tree, although nothing has changed.
	Redeploy Request = iota + 1
	// Restart starts the app's programs again: in place where they have the supervisor, and in new pods elsewhere.
	Restart
)

// Controls are how the user steers `dev`.
type Controls struct {
	// Requests are taken between two deploys. It may be nil.
	Requests <-chan Request
	// Logs says whose logs are shown, and where.
	Logs LogOptions
}

// Exit says that a program under the supervisor has ended by itself, and waits for the next save.
type Exit = filesync.Exit
