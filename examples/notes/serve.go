package main

import (
	"bytes"
	"context"
	"crypto/subtle"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func serve() error {
	version, err := dataVersion()
	if err != nil {
		return err
	}
	if version < len(migrations) {
		return fmt.Errorf("the data is at version %d, not %d: run `notes migrate`", version, len(migrations))
	}

	http.HandleFunc("GET /{$}", listNotes)
	http.HandleFunc("POST /{$}", addNote)
	http.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	server := &http.Server{Addr: ":8080", ReadHeaderTimeout: 10 * time.Second}
	stopping, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-stopping.Done():
		return server.Shutdown(context.Background())
	}
}

func listNotes(w http.ResponseWriter, _ *http.Request) {
	files, err := os.ReadDir(notesDir)
	var page bytes.Buffer
	for i := 0; i < len(files) && err == nil; i++ {
		var note []byte
		note, err = os.ReadFile(notesDir + "/" + files[i].Name())
		fmt.Fprintf(&page, "- %s\n", note)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = page.WriteTo(w)
}

func addNote(w http.ResponseWriter, r *http.Request) {
	if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+os.Getenv("NOTES_TOKEN"))) != 1 {
		http.Error(w, "wrong token", http.StatusUnauthorized)
		return
	}
	note, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 4096))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if err := writeWhole(fmt.Sprint(notesDir, "/", time.Now().UnixNano()), note); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}
