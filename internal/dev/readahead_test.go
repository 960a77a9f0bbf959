package dev

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"testing"
)

func TestOutputIsTakenBeforeItsReaderIsReady(t *testing.T) {
	want := strings.Repeat("0123456789", 100_000)
	r, w := io.Pipe()
	var got []byte
	var reading sync.WaitGroup
	err := withReadAhead(t.Context(), w, func(_ context.Context, out io.Writer) error {
		_, err := io.WriteString(out, want)
		reading.Go(func() { got, _ = io.ReadAll(r) })
		return err
	})
	_ = w.Close()
	reading.Wait()
	if err != nil || string(got) != want {
		t.Errorf("got %d of %d bytes: %v", len(got), len(want), err)
	}
}

func TestAFailedWriteEndsTheCommand(t *testing.T) {
	full := errors.New("the disk is full")
	r, w := io.Pipe()
	_ = r.CloseWithError(full)
	err := withReadAhead(t.Context(), w, func(ctx context.Context, out io.Writer) error {
		_, _ = io.WriteString(out, "dump")
		<-ctx.Done()
		return ctx.Err()
	})
	if !errors.Is(err, full) {
		t.Errorf("got %v", err)
	}
}
