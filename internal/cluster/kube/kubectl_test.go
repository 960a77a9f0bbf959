package kube

import (
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

func TestAdvisedCommandSelectsTheDeploysCluster(t *testing.T) {
	for _, c := range []struct{ kubeconfig, context, want string }{
		{"", "dev", "run: kubectl delete job/a"},
		{"", "prod", "run: kubectl --context prod delete job/a"},
		{"/my files/config", "it's", `run: kubectl --kubeconfig '/my files/config' --context 'it'\''s' delete job/a`},
	} {
		cluster := &Cluster{
			Context: c.context, kubeconfig: clientcmdapi.Config{CurrentContext: "dev"},
			rules: &clientcmd.ClientConfigLoadingRules{ExplicitPath: c.kubeconfig},
		}
		if got := cluster.Addressed("run: kubectl delete job/a"); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}
