package config

import (
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Port is one port to forward.
type Port struct {
	Target string // a Service or a workload, as the user wrote it
	Local  int    // 0 means any free port
	Remote string // a number or a name; "" to choose from the target's own ports
	// Unknown is set if the port needs an unset variable.
	Unknown *Error
}

// ParsePort reads [LOCAL:]REMOTE.
func ParsePort(target, text string) (Port, error) {
	local, remote, both := strings.Cut(text, ":")
	if !both {
		local, remote = "", text
	}
	port := Port{Target: target, Remote: remote, Local: portNumber(local)}
	_, notNumber := strconv.Atoi(remote)
	isName := notNumber != nil && len(validation.IsDNS1123Label(remote)) == 0
	if local != "" && port.Local == 0 || portNumber(remote) == 0 && !isName {
		return port, fmt.Errorf("%q is not a port\n  write a number from 1 to 65535, or LOCAL:REMOTE as in 8080:80 or 8080:http", text)
	}
	return port, nil
}

// portNumber returns 0 if the text is not a port number.
func portNumber(text string) int {
	if number, err := strconv.ParseUint(text, 10, 16); err == nil {
		return int(number)
	}
	return 0
}

func (r *resolver) ports(specs map[string]paths) (ports []Port) {
	if specs != nil {
		ports = []Port{} // `ports: {}` forwards nothing
	}
	taken := map[int]string{}
	for target, items := range sorted(specs) {
		if len(items) == 0 {
			ports = append(ports, Port{Target: target})
		}
		for _, item := range items {
			if item.Unknown != nil {
				ports = append(ports, Port{Target: target, Unknown: item.Unknown})
				continue
			}
			port, err := ParsePort(target, item.Value)
			if !strings.Contains(item.Value, ":") && portNumber(item.Value) != 0 { // in deploy.yaml, a number by itself is the local port
				port.Local, port.Remote = portNumber(item.Value), ""
			}
			if err != nil {
				r.fail(item.Line, "ports.%s: %v", printable(target), err)
			} else if other := taken[port.Local]; other != "" && port.Local != 0 {
				r.fail(item.Line, "ports: %s and %s both have the local port %d", printable(other), printable(target), port.Local)
			}
			ports, taken[port.Local] = append(ports, port), target
		}
	}
	return ports
}
