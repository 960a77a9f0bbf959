package server

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
)

// distribution says where one keeps its administrator's kubeconfig on a control-plane node, and has the commands that
// advice names. They are run as root.
type distribution struct {
	name, file string
	kubectl    string
	// status shows whether the control plane runs, and renew renews its certificates.
	status, renew string
}

var distributions = []distribution{
	{
		name: "kubeadm", file: "/etc/kubernetes/admin.conf",
		kubectl: "kubectl --kubeconfig /etc/kubernetes/admin.conf",
		status:  "systemctl status kubelet", renew: "kubeadm certs renew all",
	},
	{
		name: "k3s", file: "/etc/rancher/k3s/k3s.yaml",
		kubectl: "k3s kubectl",
		status:  "systemctl status k3s", renew: "systemctl restart k3s",
	},
	{
		name: "RKE2", file: "/etc/rancher/rke2/rke2.yaml",
		kubectl: "/var/lib/rancher/rke2/bin/kubectl --kubeconfig /etc/rancher/rke2/rke2.yaml",
		status:  "systemctl status rke2-server", renew: "systemctl restart rke2-server",
	},
	{
		name: "k0s", file: "/var/lib/k0s/pki/admin.conf",
		kubectl: "k0s kubectl",
		status:  "k0s status", renew: "systemctl restart k0scontroller",
	},
	{
		name: "MicroK8s", file: "/var/snap/microk8s/current/credentials/client.config",
		kubectl: "microk8s kubectl",
		status:  "microk8s status", renew: "microk8s refresh-certs --cert server.crt",
	},
}

// mayBeHere is also true for a file in a folder that this user may not enter.
func (d distribution) mayBeHere() bool {
	_, err := os.Stat(d.file)
	return err == nil || errors.Is(err, fs.ErrPermission)
}

// among returns the distributions whose kubeconfig is one of the files.
func among(files []string) []distribution {
	return slices.DeleteFunc(slices.Clone(distributions), func(d distribution) bool {
		return !slices.Contains(files, d.file)
	})
}

func filesOf(list []distribution) (files []string) {
	for _, d := range list {
		files = append(files, d.file)
	}
	return files
}

func describe(list []distribution) string {
	var parts []string
	for _, d := range list {
		parts = append(parts, d.name+"'s "+d.file)
	}
	return strings.Join(parts, ", ")
}
