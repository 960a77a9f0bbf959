package fleet

import "testing"

func TestServerOnThisMachineIsNoWayToAnotherNode(t *testing.T) {
	controlPlane := machine{hostname: "control", addresses: []string{"192.0.2.10", "2001:db8::10"}}
	for host, want := range map[string]bool{
		"192.0.2.10": true, "2001:db8:0::10": true, "Control": true, "localhost": true, "127.0.0.1": true, "192.0.2.11": false,
	} {
		if got := controlPlane.answersAt(t.Context(), host); got != want {
			t.Errorf("%s is this machine: %t, want %t", host, got, want)
		}
	}
}
