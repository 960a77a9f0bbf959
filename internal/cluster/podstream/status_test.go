package podstream

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	protocol "k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// answering is a node that sends some output and then this status.
func answering(status string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if _, err := httpstream.Handshake(r, w, []string{protocol.StreamProtocolV4Name}); err != nil {
			return
		}
		opened := make(chan httpstream.Stream, 2)
		conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(s httpstream.Stream, replied <-chan struct{}) error {
			go func() { <-replied; opened <- s }()
			return nil
		})
		streams := map[string]httpstream.Stream{}
		for range cap(opened) {
			s := <-opened
			streams[s.Headers().Get(corev1.StreamType)] = s
		}
		_, _ = io.WriteString(streams[corev1.StreamTypeStdout], "output")
		_, _ = io.WriteString(streams[corev1.StreamTypeError], status)
		for _, s := range streams {
			_ = s.Close()
		}
		<-conn.CloseChan()
	}
}

func TestRunNeedsTheExitStatus(t *testing.T) {
	for _, test := range []struct {
		sent   string
		status int
		err    error
	}{
		{`{"status":"Success"}`, 0, nil},
		{`{"status":"Failure","reason":"NonZeroExitCode","details":{"causes":[{"reason":"ExitCode","message":"7"}]}}`, 7, nil},
		{"", 0, ErrCutShort},
	} {
		server := httptest.NewServer(answering(test.sent))
		var output strings.Builder
		streams := remotecommand.StreamOptions{Stdout: &output}
		status, err := Run(t.Context(), &rest.Config{Host: server.URL}, &corev1.Pod{}, "app", []string{"dump"}, streams)
		server.Close()
		if status != test.status || !errors.Is(err, test.err) || output.String() != "output" {
			t.Errorf("after %q: got %q, %d, %v", test.sent, output.String(), status, err)
		}
	}
}

func TestRunTriesWebSocketWhenSPDYDoesNotGetThrough(t *testing.T) {
	upgrades := make(chan string, 2)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		upgrades <- r.Header.Get("Upgrade")
		http.Error(w, "no upgrade here", http.StatusBadRequest)
	}))
	defer server.Close()
	streams := remotecommand.StreamOptions{Stdout: io.Discard}
	_, err := Run(t.Context(), &rest.Config{Host: server.URL}, &corev1.Pod{}, "app", []string{"dump"}, streams)
	if err == nil || len(upgrades) != 2 || <-upgrades != "SPDY/3.1" || <-upgrades != "websocket" {
		t.Errorf("got %v", err)
	}
}
