// Package protocol has what shipit and the supervisor in a container must agree on. A stored image can have the
// supervisor of an earlier release, so a change to any of it needs a new Version.
package protocol

// Version is part of the hash of a supervised image's inputs.
const Version = "1"

const (
	// Path is where the supervisor is in an image.
	Path = "/.shipit-supervisor"
	// EntrypointPath and CmdPath have the image's ENTRYPOINT and CMD, with a zero byte after each word.
	EntrypointPath = Path + "-entrypoint"
	CmdPath        = Path + "-cmd"
)

// The supervisor's first argument.
const (
	// RunCommand runs the other arguments, for a container that has a command.
	RunCommand = "command"
	// RunImage runs the image's ENTRYPOINT with the other arguments or, if there are none, with its CMD.
	RunImage = "image"
	// Attach connects standard input and output to the container's supervisor.
	Attach = "attach"
)

// The first words of the lines on that connection.
const (
	// Attached greets, and is followed by the processor's architecture.
	Attached = "attached"
	// Restart is the only request, and Started answers it, or else Refused with the reason.
	Restart = "restart"
	Started = "started"
	Refused = "refused"
	// Exited is followed by the program's status.
	Exited = "exited"
)

// The lines that the supervisor writes to the container's log.
const (
	RestartLine = "shipit: starting the program again"
	ExitLine    = "shipit: the program has ended, and waits for the next save: "
)
