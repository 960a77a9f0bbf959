package kube

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func send(ctx context.Context, t *transport, method, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader("body"))
	if err != nil {
		return "", err
	}
	resp, err := t.RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	text, err := io.ReadAll(resp.Body)
	return string(text), err
}

func TestFenceStopsWritesAlone(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	lost := errors.New("lost")
	ctx := WithFence(t.Context(), func(context.Context) error { return lost })
	for request, want := range map[string]error{"GET /": nil, "PATCH /?dryRun=All": nil, "PATCH /": lost, "DELETE /": lost, "POST /": lost} {
		method, path, _ := strings.Cut(request, " ")
		if _, err := send(ctx, &transport{next: http.DefaultTransport}, method, server.URL+path); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", request, err, want)
		}
	}
}

func TestOnlyAServerThatHasAnsweredIsWaitedFor(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n := requests.Add(1); n == 1 || n == 3 {
			panic(http.ErrAbortHandler)
		}
		_, _ = io.Copy(w, r.Body)
	}))
	defer server.Close()
	waiting := &transport{next: http.DefaultTransport, outageTimeout: time.Minute}
	var unreachable *UnreachableError
	if _, err := send(t.Context(), waiting, http.MethodPut, server.URL); !errors.As(err, &unreachable) {
		t.Fatalf("the first request got %v", err)
	}
	for range 2 {
		if text, err := send(t.Context(), waiting, http.MethodPut, server.URL); text != "body" || err != nil {
			t.Errorf("got %q, %v", text, err)
		}
	}
}

func TestRefusalIsDoubtedOnlyAfterAnOutage(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		switch requests.Add(1) {
		case 1, 3:
			http.Error(w, "forbidden", http.StatusForbidden)
		case 2:
			panic(http.ErrAbortHandler)
		}
	}))
	defer server.Close()
	waiting := &transport{next: http.DefaultTransport, outageTimeout: time.Minute}
	for _, want := range []string{"forbidden\n", ""} {
		if text, err := send(t.Context(), waiting, http.MethodPut, server.URL); text != want || err != nil {
			t.Errorf("got %q, %v, want %q", text, err, want)
		}
	}
}

func TestRefusalIsDoubtedAfterARestartThatNoRequestSaw(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) <= 3 {
			http.Error(w, "forbidden", http.StatusForbidden)
		}
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	waiting := &transport{next: server.Client().Transport, outageTimeout: time.Minute}
	for i, want := range []string{"forbidden\n", "forbidden\n", ""} {
		if i == 2 {
			server.Client().CloseIdleConnections()
		}
		if text, err := send(t.Context(), waiting, http.MethodPut, server.URL); text != want || err != nil {
			t.Errorf("request %d got %q, %v, want %q", i, text, err, want)
		}
	}
}

func TestRequestsShareOneTimeout(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		requests.Add(1)
		panic(http.ErrAbortHandler)
	}))
	defer server.Close()
	brief := &transport{next: http.DefaultTransport, outageTimeout: retryPause}
	brief.answered.Store(true)
	for range 2 {
		requests.Store(0)
		var unreachable *UnreachableError
		if _, err := send(t.Context(), brief, http.MethodPut, server.URL); !errors.As(err, &unreachable) || unreachable.Away == 0 {
			t.Fatalf("got %v", err)
		}
	}
	if n := requests.Load(); n != 1 {
		t.Errorf("the second request was tried %d times", n)
	}
}

func TestCallerMayAcceptAnyStatus(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, sent := r.Header[anyStatusHeader]; sent {
			t.Error("the mark was sent")
		}
		if requests.Add(1) <= 2 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	for _, want := range []int{http.StatusServiceUnavailable, http.StatusOK} {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
		if want != http.StatusOK {
			AcceptAnyStatus(req)
		}
		resp, err := (&transport{next: http.DefaultTransport, outageTimeout: time.Minute}).RoundTrip(req)
		if err != nil || resp.StatusCode != want {
			t.Fatalf("got %v, %v, want the status %d", resp, err, want)
		}
		_ = resp.Body.Close()
	}
}
